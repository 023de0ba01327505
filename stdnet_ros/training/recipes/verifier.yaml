# The recipe of the shipped verifier. It leaves the detector of `start` unchanged.
start: stdnet-lite
steps: 0
seed: 0
simulated_share: 0.14
ground_share: 0.2
landscapes: 300
grounds: 600
airframes: 6000
verifier_samples: 160000
verifier_steps: 11000
verifier_card:
  verifier: {budget: 6, detector_weight: 0.7, verifier_weight: 0.5, bias: -0.5}
  thresholds: {still_odds: 3.0}
# Globs are relative to --data.
footage:
  # Weighted by class, since the many drone clips show few scenes.
  - {files: halmstad/train/V_AIRPLANE_*.mp4, share: 0.06, class_name: airplane}
  - {files: halmstad/train/V_BIRD_*.mp4, share: 0.07, class_name: bird}
  - {files: halmstad/train/V_DRONE_*.mp4, share: 0.07, class_name: drone}
  - {files: halmstad/train/V_HELICOPTER_*.mp4, share: 0.04, class_name: helicopter}
  - {files: halmstad/train/IR_AIRPLANE_*.mp4, share: 0.05, class_name: airplane}
  - {files: halmstad/train/IR_BIRD_*.mp4, share: 0.06, class_name: bird}
  - {files: halmstad/train/IR_DRONE_*.mp4, share: 0.03, class_name: drone}
  - {files: halmstad/train/IR_HELICOPTER_*.mp4, share: 0.035, class_name: helicopter}
  - {files: chase/train/*.mp4, share: 0.04, class_name: airplane}
  - {files: anti_uav/train/*.mp4, share: 0.04, labels: tight, class_name: drone}
  - {files: thermal_air/train.json, share: 0.09, labels: tight, sky: false}
  # Without aircraft.
  - {files: negative_video/train/boofcv*.mp4, share: 0.07, labels: none, sky: false}
  - {files: negative_video/train/gopro*.mp4, share: 0.04, labels: none, sky: false}
  - {files: "negative_video/train/[ru]*.mp4", share: 0.06, labels: none, sky: false}
  - {files: "aerial_stills/train/[gkl]*.jpg", share: 0.06}
  - {files: "aerial_stills/train/[ms]*.jpg", share: 0.1}
  - {files: backgrounds/train/*.jpg, share: 0.05}
  - {files: hit_uav/train/*.jpg, share: 0.05}
credits:
  - Baskara and Indarto, github.com/NovelioPI/horizon-detection-for-uav. MIT. Model-labelled.
  - Zhao et al., github.com/ZhaoJ9014/Anti-UAV. MIT.
  - Foresti, Scagnetto, Tavari and Voltan, github.com/GabryV00/ThermalUAV2UAV_Dataset. MIT.
  - >-
    Video without aircraft: github.com/gopro/gpmf-parser, MIT; Peter Abeles, BoofCV-Data, CC BY 4.0;
    Udacity, CarND-LaneLines-P1, MIT; Nah et al., REDS, 2019, CC BY 4.0.
  - >-
    Aerial photographs: Varga, Kiefer, Messmer and Zell, SeaDronesSee, CC0; Jacob Solawetz, Roboflow,
    MIT; OpenDroneMap sample data, CC0; KIT AIS Data Set, CC BY 3.0.
