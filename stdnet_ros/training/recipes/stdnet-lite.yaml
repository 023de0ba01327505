# The recipe of the shipped model. It extends lite.yaml and footage.yaml.
name: stdnet-lite
seed: 0
steps: 88000
batch_size: 32
regions: 4
learning_rate: 0.005
mined_share: 0.25
simulated_share: 0.18
ground_share: 0.33
near_share: 0.25
landscapes: 600
grounds: 1500
airframes: 12000
score_offset: -2.3
min_score: 0.02
# Globs are relative to --data.
footage:
  # Weighted by class, since the many drone clips show few scenes.
  - {files: halmstad/train/V_AIRPLANE_*.mp4, share: 0.08}
  - {files: halmstad/train/V_BIRD_*.mp4, share: 0.1}
  - {files: halmstad/train/V_DRONE_*.mp4, share: 0.1}
  - {files: halmstad/train/V_HELICOPTER_*.mp4, share: 0.06}
  - {files: halmstad/train/IR_AIRPLANE_*.mp4, share: 0.07}
  - {files: halmstad/train/IR_BIRD_*.mp4, share: 0.08}
  - {files: halmstad/train/IR_DRONE_*.mp4, share: 0.04}
  - {files: halmstad/train/IR_HELICOPTER_*.mp4, share: 0.05}
  # Stills without aircraft.
  - {files: backgrounds/train/*.jpg, share: 0.1}
  - {files: hit_uav/train/*.jpg, share: 0.09}
credits:
  - >-
    Svanström, Alonso-Fernandez and Englund, "A Dataset for Multi-Sensor Drone Detection",
    Data in Brief, 2021; github.com/DroneDetectionThesis/Drone-detection-dataset. CC0.
  - >-
    Suo et al., "HIT-UAV", Scientific Data 10, 227, 2023;
    github.com/suojiashun/HIT-UAV-Infrared-Thermal-Dataset. CC BY 4.0. A subset, used as backgrounds.
  - OpenDroneMap sample data, caliterra and seneca. CC0.
