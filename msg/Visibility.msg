# Where in the view an aircraft could be seen. Equal tiles cover the image.

std_msgs/Header header    # the camera's frame_id
uint32 row_count          # 0 if the image is too small to assess
uint32 column_count

uint8 STRUCTURED=0        # usable
uint8 FEATURELESS=1       # usable, such as clear sky
uint8 DARK=2
uint8 SATURATED=3
uint8 FROZEN=4
uint8 NOISY=5
uint8 BLURRED=6
uint8 OBSCURED=7          # by fog, cloud or a cover
uint8 UNKNOWN=8           # no recent frame
uint8[] tiles             # row-major, from the top left

float64 usable_fraction   # of the tiles
