# One flying object, tracked over time. There is no range field: one camera cannot measure range.
#
# Pixels are those of the source image, continuous, with (0, 0) the outer corner of the first pixel.
# "Optical frame" is the camera's, as in REP 103: x right, y down, z forward.
# Read an estimate only if its *_valid flag is true.

uint64 id                    # never reused within one TrackArray.epoch
string class_id              # as in vision_msgs/ObjectHypothesis

uint8 TENTATIVE=0            # not yet confirmed; many are clutter
uint8 CONFIRMED=1
uint8 COASTING=2             # confirmed, but not detected in this frame: the box is a prediction
uint8 state

float64 age                  # s since the first detection
float64 time_since_seen      # s since the latest detection
float64[4] box               # px: x1, y1, x2, y2
float64 score                # 0 to 1: mean score of the latest detections
Sighting[] tubelet           # the latest detections, oldest first

# The object stays fixed in the image while the camera turns: dirt, a dead pixel, or a target that a
# gimbal follows.
bool camera_fixed_valid
bool camera_fixed

# Direction. Needs the camera's calibration.
bool bearing_valid
geometry_msgs/Vector3 bearing    # unit vector, optical frame
float64 azimuth                  # rad, positive to the left of the optical axis: atan2(-x, z)
float64 elevation                # rad, positive upward: asin(-y)
float64[4] bearing_covariance    # rad^2, row-major over azimuth and elevation
float64 angular_width            # rad
float64 angular_height           # rad
float64 angular_size_sigma       # rad; standard deviation of the width and of the height

# Line-of-sight rate, with own rotation removed. Needs calibration and attitude.
bool line_of_sight_rate_valid
geometry_msgs/Vector3 line_of_sight_rate    # rad/s: angular velocity, in the optical frame
float64[9] line_of_sight_rate_covariance    # (rad/s)^2, row-major over x, y and z

# From looming; positive when the object grows. Barely measurable while it is a few pixels wide.
bool inverse_time_to_contact_valid
float64 inverse_time_to_contact          # 1/s
float64 inverse_time_to_contact_sigma    # 1/s; infinite if it is not valid

uint8 THREAT_UNKNOWN=0       # missing evidence gives this, never THREAT_CLEAR
uint8 THREAT_CLEAR=1
uint8 THREAT_POSSIBLE=2      # constant bearing
uint8 THREAT_COLLISION=3     # constant bearing and increasing size
uint8 threat
