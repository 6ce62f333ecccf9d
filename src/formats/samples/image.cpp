#include "formats/samples/image.hpp"

#include <libexif/exif-data.h>
#include <png.h>

#include <cstdio>
#include <cstring>
#include <vector>

// These need <cstdio> first, and the second needs the first.
#include <jpeglib.h>

#include <jerror.h>

#include "base/strided.hpp"

// Both decoders report errors to a callback that must not return. Ours throw, which unwinds through their C frames.

namespace qfuse {
namespace {

using Bytes = std::span<const unsigned char>;

constexpr int64_t most_pixels = int64_t{1} << 28;

void require_plausible_size(int64_t height, int64_t width) {
  require(height * width <= most_pixels, "its {}x{} pixels are more than the limit of {}", height, width, most_pixels);
}

/// Turns an image as EXIF data says. `exif` is a whole JPEG file, or a block that starts with "Exif".
Tensor upright(Tensor image, Bytes exif) {
  const std::unique_ptr<ExifData, decltype(&exif_data_unref)> data(exif_data_new_from_data(exif.data(), exif.size()),
                                                                   exif_data_unref);
  const ExifEntry* entry = data ? exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
  if (!entry || entry->format != EXIF_FORMAT_SHORT || entry->size < 2) return image;
  const int orientation = exif_get_short(entry->data, exif_data_get_byte_order(data.get()));
  if (orientation < 2 || orientation > 8) return image;

  Layout layout = Layout::dense(image.shape());
  const auto mirror = [&](int64_t axis) {
    layout = layout.sliced(axis, layout.shape[axis] - 1, layout.shape[axis], -1);
  };
  if (orientation >= 5) layout = layout.transposed(AxisOrder{1, 0, 2});
  const int mirrored = (orientation - 1) % 4;  // Nothing, left and right, both ways, top and bottom.
  if (mirrored == 1 || mirrored == 2) mirror(1);
  if (mirrored >= 2) mirror(0);
  return gather_elements(image, layout);
}

[[noreturn]] void refuse_jpeg(j_common_ptr decoder) {
  char message[JMSG_LENGTH_MAX];
  decoder->err->format_message(decoder, message);
  fail("the JPEG is {} ({})", decoder->err->msg_code == JWRN_JPEG_EOF ? "truncated" : "damaged or unsupported",
       std::string_view(message));
}

/// libjpeg only warns when it makes up pixels. The warnings about what cameras commonly write are harmless.
void judge_jpeg_message(j_common_ptr decoder, int level) {
  const int code = decoder->err->msg_code;
  const bool harmless = code == JWRN_EXTRANEOUS_DATA || code == JWRN_JFIF_MAJOR || code == JWRN_ADOBE_XFORM ||
                        code == JWRN_NOT_SEQUENTIAL;
  if (level < 0 && !harmless) refuse_jpeg(decoder);
}

/// JPEG files store their inks inverted, so that 255 is none.
Tensor cmyk_to_rgb(const Tensor& cmyk) {
  Tensor rgb(DType::u8, {cmyk.shape()[0], cmyk.shape()[1], 3});
  const std::span<const uint8_t> inks = cmyk.elements<uint8_t>();
  uint8_t* level = rgb.elements<uint8_t>().data();
  for (size_t pixel = 0; pixel < inks.size(); pixel += 4)
    for (size_t ink = 0; ink < 3; ++ink) *level++ = (inks[pixel + ink] * inks[pixel + 3] + 127) / 255;
  return rgb;
}

Tensor decode_jpeg(Bytes bytes) {
  jpeg_error_mgr errors{};
  jpeg_decompress_struct decoder{.err = jpeg_std_error(&errors)};
  errors.error_exit = refuse_jpeg;
  errors.emit_message = judge_jpeg_message;
  const std::unique_ptr<jpeg_decompress_struct, decltype(&jpeg_destroy_decompress)> owner(&decoder,
                                                                                          jpeg_destroy_decompress);
  jpeg_create_decompress(&decoder);
  jpeg_mem_src(&decoder, bytes.data(), bytes.size());
  jpeg_read_header(&decoder, TRUE);
  require_plausible_size(decoder.image_height, decoder.image_width);
  const bool has_inks = decoder.out_color_space == JCS_CMYK;
  if (!has_inks) decoder.out_color_space = JCS_RGB;

  jpeg_start_decompress(&decoder);
  const Tensor image(DType::u8, {decoder.output_height, decoder.output_width, decoder.output_components});
  const int64_t row_size = image.size() / decoder.output_height;
  while (decoder.output_scanline < decoder.output_height) {
    uint8_t* row = &image.elements<uint8_t>()[decoder.output_scanline * row_size];
    jpeg_read_scanlines(&decoder, &row, 1);
  }
  return upright(has_inks ? cmyk_to_rgb(image) : image, bytes);
}

struct PngDecoder {
  png_structp png = png_create_read_struct(
      PNG_LIBPNG_VER_STRING, nullptr,
      [](png_structp, const char* message) { fail("the PNG is damaged ({})", message); },
      [](png_structp, const char*) {});
  png_infop info = png_create_info_struct(png);

  ~PngDecoder() { png_destroy_read_struct(&png, &info, nullptr); }
};

void read_png_bytes(png_structp png, unsigned char* target, size_t count) {
  Bytes& left = *static_cast<Bytes*>(png_get_io_ptr(png));
  require(count <= left.size(), "the PNG is truncated");
  std::memcpy(target, left.data(), count);
  left = left.subspan(count);
}

Tensor decode_png(Bytes bytes) {
  const PngDecoder decoder;
  const auto& [png, info] = decoder;
  require(info != nullptr, "out of memory");
  png_set_read_fn(png, &bytes, read_png_bytes);
  png_read_info(png, info);
  const int64_t height = png_get_image_height(png, info);
  const int64_t width = png_get_image_width(png, info);
  require_plausible_size(height, width);
  png_set_expand(png);
  png_set_strip_16(png);
  png_set_strip_alpha(png);
  png_set_gray_to_rgb(png);

  Tensor image(DType::u8, {height, width, 3});
  std::vector<uint8_t*> rows(height);
  for (int64_t y = 0; y < height; ++y) rows[y] = &image.elements<uint8_t>()[y * width * 3];
  png_read_image(png, rows.data());
  png_read_end(png, info);

  png_uint_32 size = 0;
  png_bytep tags = nullptr;
  if (png_get_eXIf_1(png, info, &size, &tags) == 0) return image;
  std::vector<unsigned char> exif{'E', 'x', 'i', 'f', 0, 0};
  exif.insert(exif.end(), tags, tags + size);
  return upright(std::move(image), exif);
}

}  // namespace

Tensor decode_image(std::span<const std::byte> bytes) {
  // By content, because data sets are full of PNG files that are named .jpg.
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  const Bytes raw(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
  if (text.starts_with("\xFF\xD8")) return decode_jpeg(raw);
  if (text.starts_with("\x89PNG")) return decode_png(raw);
  fail("it is {}", bytes.empty() ? "empty" : "neither a JPEG nor a PNG image");
}

}  // namespace qfuse
