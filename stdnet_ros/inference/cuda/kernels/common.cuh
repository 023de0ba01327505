// No kernel uses a barrier or shared memory, so threads may run in any order, also on a CPU.
// ../structs.py declares the same structs as NumPy dtypes.
#pragma once

// The early stage's outputs for one pyramid level. The image's cells lie inside a margin.
struct LevelMaps {
  const unsigned short* features;  // (map_rows, map_columns, channels), FP16 or FP32
  const float* logits;             // (map_rows, map_columns)
  int rows, columns;               // cells that cover the image
  int top, left;                   // margin, in cells
  int map_rows, map_columns;
};

struct Peak {
  float logit;
  int cell_index;  // row-major, with the levels concatenated
};

constexpr int HISTOGRAM_BINS = 256;

// Zeroed for each frame.
struct PeakCounters {
  int peak_count;
  int strong_count;       // peaks above overflow_logit
  int prefiltered_count;
  int histogram[HISTOGRAM_BINS];
};

struct CellPosition {
  const LevelMaps* level;
  int row, column;
};

__device__ inline int get_thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

__device__ inline int clamp_index(int index, int max_index) { return min(max(index, 0), max_index); }

__device__ inline CellPosition locate_cell(const LevelMaps* level, int cell_index) {
  for (; cell_index >= level->rows * level->columns; ++level)
    cell_index -= level->rows * level->columns;
  return {level, cell_index / level->columns, cell_index % level->columns};
}
