# Frame metadata that accompanies a vision_msgs/Detection2DArray. Pair the two by their stamps.

std_msgs/Header header    # copied from the image
uint32 width              # px
uint32 height             # px

# Image motion since the previous processed frame. It includes the effect of own translation, so it
# does not measure the aircraft's rotation.
bool homography_valid
float64[9] homography                     # row-major; maps the previous frame's pixels to this frame's
builtin_interfaces/Time previous_stamp    # stamp of the previous processed frame

uint8 HEALTH_UNKNOWN=0    # not assessed
uint8 HEALTH_OK=1
uint8 HEALTH_DARK=2       # too little signal: dark, noisy, blurred or obscured; see Visibility
uint8 HEALTH_SATURATED=3
uint8 HEALTH_FROZEN=4     # repeats an earlier frame
uint8 health

uint32 regions_left_out   # candidate regions that the late stage skipped; above 0, objects may be missed
bool degraded             # the detector is not running as configured
string degraded_reason
