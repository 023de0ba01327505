# The live tracks after one frame. An empty list does not imply a usable image: see Status.

std_msgs/Header header    # copied from the image
uint64 epoch              # changes when the tracker restarts, so (epoch, id) is never reused
Track[] tracks
