// The early stage's input at each pyramid level: one luma channel per aligned frame, interleaved.
#include "common.cuh"

// The position of a level's image in the stage's input, in pixels. The border is replicated.
struct InputLayout {
  int width, height, left, top, input_width, input_height;
};

// One input frame's parameters. They are in device memory, so one CUDA graph serves every call.
struct Alignment {
  int slot;             // index into `frames`
  int valid_region[4];  // x1, y1, x2, y2 of the pixels that it covers; empty for the current frame
  float to_frame[9];    // homography from the current frame's pixel indices to this frame's
};

__device__ inline unsigned char sample_bilinear(const unsigned char* frame, int width, int height,
                                                const float* h, int x, int y) {
  const float w = h[6] * x + h[7] * y + h[8];
  const float u = fminf(fmaxf((h[0] * x + h[1] * y + h[2]) / w, 0.f), width - 1.f);
  const float v = fminf(fmaxf((h[3] * x + h[4] * y + h[5]) / w, 0.f), height - 1.f);
  const int left = u, top = v, right = min(left + 1, width - 1);
  const unsigned char* upper_row = frame + top * width;
  const unsigned char* lower_row = upper_row + (top + 1 < height ? width : 0);
  const float upper = upper_row[left] + (u - left) * (upper_row[right] - upper_row[left]);
  const float lower = lower_row[left] + (u - left) * (lower_row[right] - lower_row[left]);
  return static_cast<unsigned char>(rintf(upper + (v - top) * (lower - upper)));
}

// Warps each frame onto the current one, alignments[0]. Outside its valid_region, a channel holds
// the current frame. One thread per pixel of `input`.
extern "C" __global__ void warp_and_interleave(const unsigned char* frames, const Alignment* alignments,
                                               const InputLayout* layout, int frame_count,
                                               unsigned char* input) {
  const int index = get_thread_index(), width = layout->width, height = layout->height;
  if (index >= layout->input_width * layout->input_height) return;
  const int x = clamp_index(index % layout->input_width - layout->left, width - 1);
  const int y = clamp_index(index / layout->input_width - layout->top, height - 1);
  const long long pixel_count = width * height;
  const unsigned char current = frames[alignments[0].slot * pixel_count + y * width + x];
  for (int channel = 0; channel < frame_count; ++channel) {
    const Alignment& alignment = alignments[channel];
    const int* valid = alignment.valid_region;
    const unsigned char* frame = frames + alignment.slot * pixel_count;
    input[index * frame_count + channel] =
        x >= valid[0] && y >= valid[1] && x < valid[2] && y < valid[3]
            ? sample_bilinear(frame, width, height, alignment.to_frame, x, y)
            : current;
  }
}

// `right` and `down` are the offsets to the neighbouring pixels, in bytes.
__device__ inline int average_2x2(const unsigned char* corner, int right, int down) {
  return (corner[0] + corner[right] + corner[down] + corner[down + right] + 2) / 4;
}

// Computes level `level_index` from the previous level, `source`. `factor` is 2 or 4; each octave
// is rounded separately, as on the CPU. One thread per pixel of `input`.
extern "C" __global__ void downsample_level(const unsigned char* source, const InputLayout* layouts,
                                            int level_index, int factor, int frame_count,
                                            unsigned char* input) {
  const InputLayout from = layouts[level_index - 1], to = layouts[level_index];
  const int index = get_thread_index(), right = frame_count, down = from.input_width * frame_count;
  if (index >= to.input_width * to.input_height) return;
  const int x = clamp_index(index % to.input_width - to.left, to.width - 1);
  const int y = clamp_index(index / to.input_width - to.top, to.height - 1);
  const unsigned char* block = source + (from.top + factor * y) * down + (from.left + factor * x) * right;
  for (int channel = 0; channel < frame_count; ++channel, ++block) {
    int value = average_2x2(block, right, down);
    if (factor == 4)
      value = (value + average_2x2(block + 2 * right, right, down) +
               average_2x2(block + 2 * down, right, down) +
               average_2x2(block + 2 * (down + right), right, down) + 2) / 4;
    input[index * frame_count + channel] = value;
  }
}
