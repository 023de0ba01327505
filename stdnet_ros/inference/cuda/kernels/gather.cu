// The RoI Collection Layer (STDnet, section 3.1).
#include "common.cuh"

// Copies the features around each peak into `regions`, (max_regions, size, size, words_per_cell).
// Cells outside the map and unused regions are zero. It copies 16-bit words, so it serves both
// FP16 and FP32. One thread per word of `regions`.
extern "C" __global__ void gather_regions(const LevelMaps* levels, const Peak* selected,
                                          const PeakCounters* counters, int max_regions, int size,
                                          int words_per_cell, unsigned short* regions) {
  const int index = get_thread_index(), cell = index / words_per_cell, region = cell / (size * size);
  if (region >= max_regions) return;
  unsigned short word = 0;
  if (region < counters->peak_count) {
    const CellPosition centre = locate_cell(levels, selected[region].cell_index);
    const LevelMaps* level = centre.level;
    const int row = level->top + centre.row - size / 2 + cell / size % size;
    const int column = level->left + centre.column - size / 2 + cell % size;
    if (row >= 0 && row < level->map_rows && column >= 0 && column < level->map_columns)
      word = level->features[(1LL * row * level->map_columns + column) * words_per_cell +
                             index % words_per_cell];
  }
  regions[index] = word;
}
