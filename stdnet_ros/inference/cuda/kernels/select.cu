// Top-k peaks over all pyramid levels, without a sort: a histogram reduces the peaks to slightly
// more than max_regions, and each of those computes its rank. One thread per cell in each kernel.
#include "common.cuh"

__device__ inline int get_histogram_bin(float logit, float min_peak_logit) {
  return fminf((logit - min_peak_logit) * 16.f, HISTOGRAM_BINS - 1.f);
}

// Appends each 3x3 local maximum of at least min_peak_logit to `peaks`, in any order.
extern "C" __global__ void find_peaks(const LevelMaps* levels, int cell_count, float min_peak_logit,
                                      float overflow_logit, PeakCounters* counters, Peak* peaks) {
  const int cell_index = get_thread_index();
  if (cell_index >= cell_count) return;
  const CellPosition cell = locate_cell(levels, cell_index);
  const LevelMaps level = *cell.level;
  const float* logits = level.logits + level.top * level.map_columns + level.left;
  const float logit = logits[cell.row * level.map_columns + cell.column];
  if (!(logit >= min_peak_logit)) return;  // also rejects NaN
  for (int row = max(cell.row - 1, 0); row < min(cell.row + 2, level.rows); ++row)
    for (int column = max(cell.column - 1, 0); column < min(cell.column + 2, level.columns); ++column)
      if (logits[row * level.map_columns + column] > logit) return;
  peaks[atomicAdd(&counters->peak_count, 1)] = {logit, cell_index};
  atomicAdd(&counters->histogram[get_histogram_bin(logit, min_peak_logit)], 1);
  if (logit > overflow_logit) atomicAdd(&counters->strong_count, 1);
}

// Keeps a peak if fewer than max_regions peaks are in higher histogram bins.
extern "C" __global__ void prefilter_peaks(const Peak* peaks, int max_regions, float min_peak_logit,
                                           PeakCounters* counters, Peak* prefiltered) {
  if (get_thread_index() >= counters->peak_count) return;
  const Peak peak = peaks[get_thread_index()];
  int higher_count = 0;
  for (int bin = get_histogram_bin(peak.logit, min_peak_logit) + 1; bin < HISTOGRAM_BINS; ++bin)
    higher_count += counters->histogram[bin];
  if (higher_count < max_regions) prefiltered[atomicAdd(&counters->prefiltered_count, 1)] = peak;
}

// Fills the first min(max_regions, peak_count) entries of `selected`, by descending logit.
// Ties go to the lower cell_index.
extern "C" __global__ void rank_peaks(const Peak* prefiltered, int max_regions,
                                      const PeakCounters* counters, Peak* selected) {
  const int count = counters->prefiltered_count;
  if (get_thread_index() >= count) return;
  const Peak peak = prefiltered[get_thread_index()];
  int rank = 0;
  for (int index = 0; index < count && rank < max_regions; ++index) {
    const Peak other = prefiltered[index];
    rank += other.logit > peak.logit ||
            (other.logit == peak.logit && other.cell_index < peak.cell_index);
  }
  if (rank < max_regions) selected[rank] = peak;
}
