# Whether the tracks can be trusted. No status for 0.5 s means BLIND.

std_msgs/Header header    # publication time; the camera's frame_id

uint8 BLIND=0
uint8 DEGRADED=1
uint8 OK=2
uint8 level

uint32 NO_FRAMES=1        # the camera or the detector has stopped publishing
uint32 FROZEN=2
uint32 DARK=4             # too little signal: dark, noisy, blurred or obscured; see Visibility
uint32 SATURATED=8
uint32 REGIONS_LEFT_OUT=16
uint32 DETECTOR_DEGRADED=32
uint32 BAD_STAMPS=64
uint32 NO_CALIBRATION=128
uint32 NO_ATTITUDE=256
uint32 causes             # bitwise OR of the flags above; NO_CALIBRATION and NO_ATTITUDE leave the
                          # level OK if that input has never been received
string reason             # the causes as text; empty when OK

bool frame_age_valid      # false until the first frame
float64 frame_age         # s since the last frame arrived, on a steady clock

bool field_of_view_valid
float64 horizontal_field_of_view    # rad
float64 vertical_field_of_view      # rad
