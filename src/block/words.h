#pragma once

#include "block/fields.h"

// Groups pass each other elements as uint32 words.
namespace isobit::block {

constexpr int words_of(DType dtype) { return (itemsize(dtype) + 3) / 4; }

inline Fields to_words(const Fields& element) {
  Fields words;
  for (const Value field : element) {
    const Value whole = is_float(field.dtype()) ? number_bits(field, bits_dtype(field.dtype())) : bits(field);
    for (int part = 0; part < words_of(field.dtype()); ++part) words.push_back(convert(whole >> (32 * part), uint32));
  }
  return words;
}

inline Fields from_words(const Fields& words, const Fields& model) {
  Fields element;
  auto word = words.begin();
  for (const Value field : model) {
    const DType dtype = bits_dtype(field.dtype());
    Value whole = convert(*word++, dtype);
    if (dtype == uint64) whole = whole | (convert(*word++, dtype) << 32);
    element.push_back(bitcast(whole, field.dtype()));
  }
  return element;
}

}  // namespace isobit::block
