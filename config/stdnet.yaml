# Every parameter at its default. Copy this file and launch with params_file:=COPY.

/**/detector:
  ros__parameters:
    # The name of a shipped model, or a bundle's directory. Takes a string.
    model: "stdnet-lite"
    # The inference backend; auto selects the fastest that is available. Takes one of auto,
    # tensorrt, openvino, onnxruntime, torch.
    backend: "auto"
    # The minimum score of a detection. The default, from the model card, is low so that weak
    # detections can extend a track. Takes a number from 0 to 1.
    # min_score:
    # The number of regions (for TinyDet, proposals) examined per frame. More regions detect larger
    # flocks and take longer. The default is from the model card. Takes an integer from 1 to 1024.
    # regions:
    # Inference threads; 0 means one per core, up to 4. Takes an integer from 0 to 256.
    threads: 0
    # The network's arithmetic. auto selects fp16 on a GPU; on a CPU, the first available of int8,
    # bf16 and fp32. int8 needs a quantised model, as `stdnet calibrate` writes. Takes one of auto,
    # fp32, bf16, int8.
    precision: "auto"
    # The directory for TensorRT engines. Takes a string.
    engine_cache: "~/.cache/stdnet_ros"
    # Configure and activate the node without a lifecycle manager. Takes true or false.
    autostart: true
    # Up to 4 frame sizes to compile the model for on configure, such as 1280x720, 640x512. Other
    # sizes work too, but their first frame is slow. Takes a string.
    frame_sizes: "1280x720"
    # Camera names, such as front, rear. Each camera has its own topics, such as NAME/image. Takes a
    # string.
    cameras: ""

/**/tracker:
  ros__parameters:
    # The association method. overlap is STDnet-bST as published; it loses objects that move by more
    # than their own size between frames. Takes one of distance, overlap.
    link: "distance"
    # The minimum detection score that starts a track. By default the model's value, or 0.5 if it
    # gives none. Takes a number from 0 to 1.
    # start_score:
    # The minimum track score that confirms a track. A lower value finds fainter aircraft and more
    # false tracks. By default the model's value, or 0.67 if it gives none. Takes a number from 0 to
    # 1.
    # confirm_score:
    # The factor on the odds of confirm_score for an object that is static in a textured scene; 1
    # disables this test (distance link). By default the model's value, or 5.0 if it gives none.
    # Takes a number from 1 to 1000.
    # still_odds:
    # The minimum number of detections that confirm a track. More are needed in dense clutter. Takes
    # an integer from 1 to 16.
    confirm_hits: 3
    # The maximum time in seconds that a confirmed track is kept undetected (distance link). Takes a
    # number from 0 to 60.
    max_coast: 1.0
    # The typical speed of a new object, in px/s (distance link). Takes a number from 1 to 10000.
    speed: 150.0
    # The typical acceleration of an object, in px/s^2 (distance link). A higher value follows
    # sharper turns and confuses neighbouring objects more often. Takes a number from 1 to 100000.
    acceleration: 100.0
    # The number of recent detections averaged in a track's score. Takes an integer from 2 to 16.
    window: 4
    # Camera roll on the body in degrees; positive is right side down. Takes a number from -360 to
    # 360.
    mount_roll: 0.0
    # Camera pitch on the body in degrees; positive looks down. Takes a number from -360 to 360.
    mount_pitch: 0.0
    # Camera yaw on the body in degrees; positive looks left. Takes a number from -360 to 360.
    mount_yaw: 0.0
    # Seconds to add to an attitude's stamp to get the camera's time. Takes a number from -1e+10 to
    # 1e+10.
    attitude_offset: 0.0
    # The standard deviation of the attitude's noise, in degrees. Takes a number from 0 to 10.
    attitude_sigma: 0.05
    # The line-of-sight rate, in degrees per second, below which a bearing is steady. Takes a number
    # from 0 to 90.
    steady_rate: 0.2
    # The predicted miss distance, in multiples of the object's span, below which a bearing is
    # steady. A higher value gives more warnings. Takes a number from 0 to 1000.
    miss_spans: 4.0
    # The miss distance in metres below which an aircraft of clear_span is not CLEAR until it has
    # passed. The default is that of a near mid-air collision; 0 disables this test. Takes a number
    # from 0 to 10000.
    clear_distance: 152.0
    # The span in metres of the smallest aircraft for which clear_distance holds. A lower value
    # gives CLEAR less often. Takes a number from 0.01 to 100.
    clear_span: 11.0
    # Seconds without a frame until the status is BLIND. Raise it for a camera below 4 Hz. Takes a
    # number from 0.01 to 60.
    blind_after: 0.35
    # Configure and activate the node without a lifecycle manager. Takes true or false.
    autostart: true
    # The image is rectified: use CameraInfo's P, not K and D. Takes true or false.
    rectified: false
