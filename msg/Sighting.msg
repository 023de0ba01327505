# A detection that belongs to a track.

builtin_interfaces/Time stamp    # stamp of the source image
float64[4] box                   # px in that image: x1, y1, x2, y2
float64 score                    # 0 to 1
