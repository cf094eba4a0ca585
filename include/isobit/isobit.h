#pragma once

#include "isobit/array.h"
#include "isobit/creation.h"
#include "isobit/device.h"
#include "isobit/dtype.h"
#include "isobit/elementwise.h"
#include "isobit/error.h"
#include "isobit/eval.h"
#include "isobit/io.h"
#include "isobit/manipulation.h"
#include "isobit/reduction.h"
#include "isobit/scalar.h"
#include "isobit/shape.h"
