#include "array.h"

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#include <numpy/arrayobject.h>

#include <algorithm>
#include <array>

#include "base/checks.h"
#include "dlpack.h"
#include "gil.h"

namespace quantjit::python {
namespace {

constexpr std::array kElementNames = {"float32", "float16",        "bfloat16", "float64",
                                      "int32",   "int64",          "int8",     "uint8",
                                      "bool",    "of another type"};
constexpr std::array kTypeNumbers = {NPY_FLOAT32, NPY_FLOAT16, NPY_NOTYPE, NPY_FLOAT64, NPY_INT32,
                                     NPY_INT64,   NPY_INT8,    NPY_UINT8,  NPY_BOOL};

PyArrayObject* as_numpy(nb::handle array) { return reinterpret_cast<PyArrayObject*>(array.ptr()); }

template <class... Arguments>
nb::object call_helper(const char* name, const Arguments&... arguments) {
  return surviving_exit(
      [&] { return nb::module_::import_("quantjit._arrays").attr(name)(arguments...); });
}

nb::object checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

// Both overloads return a new reference, which NumPy's constructors take over.
PyArray_Descr* descriptor_of(Element element) {
  if (element != Element::bfloat16)
    return PyArray_DescrFromType(kTypeNumbers[static_cast<std::size_t>(element)]);
  // The import may release the GIL. In a static's initializer that could deadlock with a second
  // thread, which would wait for the initializer while it holds the GIL.
  static PyObject* bfloat16 = nullptr;
  if (bfloat16 == nullptr) bfloat16 = call_helper("ml_dtype", "bfloat16").release().ptr();
  return reinterpret_cast<PyArray_Descr*>(Py_NewRef(bfloat16));
}

PyArray_Descr* descriptor_of(nb::dlpack::dtype type) {
  using Code = nb::dlpack::dtype_code;
  const auto is = [&](Code code, unsigned bits) {
    return type ==
           nb::dlpack::dtype{static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(bits), 1};
  };
  if (is(Code::Bfloat, 16)) return descriptor_of(Element::bfloat16);
  if (is(Code::Bool, 8)) return descriptor_of(Element::boolean);
  constexpr std::array<std::pair<Code, std::array<int, 4>>, 3> kBySize = {
      {{Code::Float, {NPY_NOTYPE, NPY_FLOAT16, NPY_FLOAT32, NPY_FLOAT64}},
       {Code::Int, {NPY_INT8, NPY_INT16, NPY_INT32, NPY_INT64}},
       {Code::UInt, {NPY_UINT8, NPY_UINT16, NPY_UINT32, NPY_UINT64}}}};
  for (const auto& [code, numbers] : kBySize) {
    for (std::size_t i = 0; i < numbers.size(); ++i) {
      if (is(code, 8U << i) && numbers[i] != NPY_NOTYPE) return PyArray_DescrFromType(numbers[i]);
    }
  }
  throw nb::type_error("the tensor holds neither integers nor floats of 16 to 64 bits");
}

Element element_in(PyArrayObject* array) {
  const int number = PyArray_TYPE(array) == NPY_LONGLONG ? NPY_INT64 : PyArray_TYPE(array);
  const auto* known = std::ranges::find(kTypeNumbers, number);
  if (known != kTypeNumbers.end()) return static_cast<Element>(known - kTypeNumbers.begin());
  const nb::str type = nb::type_name(reinterpret_cast<PyObject*>(PyArray_DESCR(array)->typeobj));
  return std::string_view(type.c_str()).ends_with("bfloat16") ? Element::bfloat16 : Element::other;
}

bool suits(Element element, Role role) {
  if (role == Role::mask) return element == Element::boolean || element == Element::uint8;
  if (role >= Role::indices) return element == Element::int32 || element == Element::int64;
  return role == Role::floats ? element <= Element::bfloat16 : element == Element::float32;
}

nb::object view_of(PyArray_Descr* descriptor, int dimensions, const npy_intp* shape,
                   const npy_intp* strides, void* data, int flags, nb::handle owner) {
  nb::object array = checked(PyArray_NewFromDescr(&PyArray_Type, descriptor, dimensions, shape,
                                                  strides, data, flags, nullptr));
  if (PyArray_SetBaseObject(as_numpy(array), owner.inc_ref().ptr()) != 0) throw nb::python_error();
  return array;
}

/// On a GPU there is nothing to fall back on, so None is an error.
nb::object borrow_from(nb::handle value, const char* name, Consumer device) {
  nb::object borrowed = borrow_as_numpy(value, device);
  if (device.is_cpu() || !borrowed.is_none()) return borrowed;
  throw nb::type_error(concat(name, " is a ", nb::inst_name(value).c_str(),
                              " in the host's memory, but the plan runs on cuda:", device.index)
                           .c_str());
}

}  // namespace

std::string shape_text(std::span<const std::size_t> shape) {
  std::string text;
  for (const std::size_t size : shape) text += concat(text.empty() ? "" : ", ", size);
  return concat("(", text, shape.size() == 1 ? ",)" : ")");
}

nb::object borrow_as_numpy(nb::handle value, Consumer device) {
  if (!device.is_cpu() && PyArray_Check(value.ptr())) return nb::none();
  if (PyArray_CheckExact(value.ptr())) return nb::borrow(value);
  if (PyArray_Check(value.ptr())) {
    if (nb::hasattr(value, "mask")) throw nb::type_error("a masked array must be filled first");
    return nb::borrow(value);
  }
  const std::optional<BorrowedTensor> tensor =
      surviving_exit([&] { return borrow_dlpack(value, device); });
  if (!tensor) return nb::none();
  require(tensor->dimensions <= NPY_MAXDIMS, "the tensor has too many dimensions");
  const std::span shape(tensor->shape, static_cast<std::size_t>(tensor->dimensions));
  require(tensor->data != nullptr || std::ranges::count(shape, 0) != 0, "the tensor has no memory");
  std::array<npy_intp, NPY_MAXDIMS> strides;  // NOLINT(*-member-init): filled as far as it is read
  for (std::size_t i = 0; tensor->strides != nullptr && i < shape.size(); ++i)
    strides[i] = tensor->strides[i] * (tensor->dtype.bits / 8);
  // An empty tensor may have a null pointer. Given one, NumPy would allocate an array of its own
  // and take the flags for its memory order, so it gets another address, which is never read.
  const bool is_empty = tensor->data == nullptr;
  return view_of(descriptor_of(tensor->dtype), tensor->dimensions, tensor->shape,
                 tensor->strides != nullptr ? strides.data() : nullptr,
                 is_empty ? static_cast<void*>(tensor->owner.ptr()) : tensor->data,
                 tensor->is_writable ? NPY_ARRAY_WRITEABLE : 0, tensor->owner);
}

bool Array::adopt(nb::object array, Rows rows) {
  if (array.is_none()) return false;
  PyArrayObject* raw = as_numpy(array);
  if (!PyArray_ISALIGNED(raw) || !PyArray_ISNOTSWAPPED(raw)) return false;
  shape_ = {reinterpret_cast<const std::size_t*>(PyArray_DIMS(raw)),
            static_cast<std::size_t>(PyArray_NDIM(raw))};
  extent_ = static_cast<std::size_t>(PyArray_SIZE(raw));
  row_stride_ = 0;
  if (!PyArray_IS_C_CONTIGUOUS(raw)) {
    const npy_intp size = PyArray_ITEMSIZE(raw);
    const npy_intp* strides = PyArray_STRIDES(raw);
    if (rows != Rows::strided || shape_.size() != 2 || strides[1] != size ||
        strides[0] % size != 0 || strides[0] < size * PyArray_DIM(raw, 1)) {
      return false;
    }
    row_stride_ = static_cast<std::size_t>(strides[0] / size);
    extent_ = (shape_[0] - 1) * row_stride_ + shape_[1];
  }
  data_ = PyArray_DATA(raw);
  element_ = element_in(raw);
  object_ = std::move(array);
  return true;
}

Array Array::optional(nb::handle value, Role role, const char* name) {
  if (value.is_none()) return {};
  return input(value, role, name);
}

Array Array::optional_vector(nb::handle value, std::size_t size, const char* name) {
  Array array = optional(value, Role::float32, name);
  if (!value.is_none()) array.require_shape({&size, 1});
  return array;
}

Array Array::input(nb::handle value, Role role, const char* name, Rows rows, Consumer device) {
  Array array;
  array.name_ = name;
  const nb::object borrowed = borrow_from(value, name, device);
  if (array.adopt(borrowed, rows) && suits(array.element_, role)) return array;
  constexpr std::array kRoles = {"floats", "float32", "mask", "indices", "ids"};
  const bool is_borrowed = device.is_cpu() && !borrowed.is_none();
  const nb::object copy = call_helper(device.is_cpu() ? "convert" : "convert_on_gpu",
                                      is_borrowed ? nb::handle(borrowed) : value,
                                      kRoles[static_cast<std::size_t>(role)], name);
  require(array.adopt(borrow_as_numpy(copy, device), rows) && suits(array.element_, role), name,
          " could not be converted");
  return array;
}

Array Array::fresh(nb::handle tensor, void* data, std::size_t size, Element element) {
  Array array;
  array.source_ = nb::borrow(tensor);
  array.data_ = data;
  array.extent_ = size;
  array.element_ = element;
  return array;
}

Array Array::in_place(nb::handle value, const char* name, Rows rows, Consumer device) {
  Array array;
  array.name_ = name;
  array.source_ = nb::borrow(value);
  nb::object borrowed = borrow_from(value, name, device);
  if (borrowed.is_none()) {
    throw nb::type_error(concat(name, " is used in place, so it must be an array or a tensor, not ",
                                nb::inst_name(value).c_str())
                             .c_str());
  }
  require(array.adopt(std::move(borrowed), rows), name, " is used in place, so ",
          rows == Rows::strided ? "each of its rows" : "it",
          " must be contiguous, aligned and in native byte order");
  return array;
}

Array Array::output(nb::handle value, std::span<const std::size_t> shape, Element element,
                    const char* name, Rows rows, Consumer device) {
  if (value.is_none()) {
    Array array;
    array.adopt(checked(PyArray_NewFromDescr(
                    &PyArray_Type, descriptor_of(element), static_cast<int>(shape.size()),
                    reinterpret_cast<const npy_intp*>(shape.data()), nullptr, nullptr, 0, nullptr)),
                rows);
    return array;
  }
  Array array = in_place(value, name, rows, device);
  require(PyArray_ISWRITEABLE(as_numpy(array.object_)), name, " is read-only");
  require(array.element_ == element, name, " is ",
          kElementNames[static_cast<std::size_t>(array.element_)], ", not ",
          kElementNames[static_cast<std::size_t>(element)]);
  array.require_shape(shape);
  return array;
}

nb::object Array::of_bytes(const std::uint8_t* data, std::size_t rows, std::size_t width,
                           std::size_t stride, nb::handle owner) {
  const std::array shape = {static_cast<npy_intp>(rows), static_cast<npy_intp>(width)};
  const std::array<npy_intp, 2> strides = {static_cast<npy_intp>(stride), 1};
  // An empty table has a null pointer, for which NumPy would allocate a writable array.
  void* start = data != nullptr ? const_cast<std::uint8_t*>(data) : static_cast<void*>(owner.ptr());
  return view_of(descriptor_of(Element::uint8), 2, shape.data(), strides.data(), start, 0, owner);
}

void Array::require_shape(std::span<const std::size_t> shape) const {
  if (!std::ranges::equal(shape, shape_)) {
    fail(StatusCode::invalid_argument, name_, " has the shape ", shape_text(shape_), ", not ",
         shape_text(shape));
  }
}

void Array::require_dimensions(std::size_t count, const char* meaning) const {
  if (object_ && shape_.size() != count) {
    fail(StatusCode::invalid_argument, name_, " has the shape ", shape_text(shape_),
         ", but must be ", meaning);
  }
}

std::function<void(const ByteSink&)> element_stream(nb::handle array, Element element) {
  require(PyArray_Check(array.ptr()), "the tensor must be a NumPy array");
  if (PyArray_SIZE(as_numpy(array)) == 0) return [](const ByteSink&) {};
  constexpr npy_intp kPieceElements = 1 << 16;
  const nb::object type = nb::steal(reinterpret_cast<PyObject*>(descriptor_of(element)));
  auto* descriptor = reinterpret_cast<PyArray_Descr*>(type.ptr());
  PyArrayObject* source = as_numpy(array);
  npy_uint32 access = NPY_ITER_READONLY | NPY_ITER_CONTIG | NPY_ITER_NBO;
  // The buffer is made when the array's turn comes, since a file may hold thousands of arrays.
  NpyIter* raw = NpyIter_AdvancedNew(
      1, &source,
      NPY_ITER_BUFFERED | NPY_ITER_EXTERNAL_LOOP | NPY_ITER_GROWINNER | NPY_ITER_DELAY_BUFALLOC,
      NPY_CORDER, NPY_UNSAFE_CASTING, &access, &descriptor, -1, nullptr, nullptr, kPieceElements);
  if (raw == nullptr) throw nb::python_error();
  const std::shared_ptr<NpyIter> iterator(
      raw, [](NpyIter* done) { with_gil([done] { NpyIter_Deallocate(done); }); });
  const auto size = static_cast<std::size_t>(PyDataType_ELSIZE(descriptor));
  return [iterator, size](const ByteSink& sink) {
    char* error = nullptr;
    if (NpyIter_Reset(iterator.get(), &error) != NPY_SUCCEED) throw std::bad_alloc();
    NpyIter_IterNextFunc* advance = NpyIter_GetIterNext(iterator.get(), &error);
    do {
      sink({reinterpret_cast<const std::uint8_t*>(*NpyIter_GetDataPtrArray(iterator.get())),
            static_cast<std::size_t>(*NpyIter_GetInnerLoopSizePtr(iterator.get())) * size});
    } while (advance(iterator.get()) != 0);
  };
}

void import_numpy() {
  if (_import_array() < 0) throw nb::python_error();
}

}  // namespace quantjit::python
