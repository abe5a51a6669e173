/* Tensors, which are plain memory that the program writes to, and their strings. */
#include "dropin.h"

#include <sys/mman.h>

enum { ALIGNMENT = 64, MOST_DIMENSIONS = 64, LARGE_TENSOR = 1 << 16, HUGE_PAGE = 1 << 21 };

struct TF_Tensor {
    TF_DataType type;
    int rank;
    int64_t count;
    void *data;
    size_t length;
    void (*deallocator)(void *data, size_t length, void *argument);
    void *argument;
    int64_t dims[];
};

/* The low two bits of a string tell its form, and the bits above them its size. TensorFlow's header has inline
   functions that read and free strings, so the forms must be exactly its own. */
enum { SMALL, LARGE, OFFSET, VIEW, FORM_BITS = 2, SMALL_CAPACITY = 22 };

typedef union {
    struct { uint8_t tag; char text[SMALL_CAPACITY + 1]; } small;
    struct { size_t tag, capacity; char *text; } large;
    struct { uint32_t tag, distance; } offset;
    struct { size_t tag; const char *text; } view;
} String;

static int form_of(const String *string) { return string->small.tag & VIEW; }

void TF_StringInit(TF_TString *string) { memset(string, 0, sizeof *string); }

void TF_StringDealloc(TF_TString *string) {
    if (form_of((String *)string) == LARGE) free(((String *)string)->large.text);
    TF_StringInit(string);
}

void TF_StringCopy(TF_TString *string, const char *source, size_t length) {
    String copy = {.small = {length << FORM_BITS | SMALL, ""}};
    if (length > SMALL_CAPACITY)
        copy = (String){.large = {length << FORM_BITS | LARGE, length, allocate(length + 1, 1)}};
    if (length) memcpy(length > SMALL_CAPACITY ? copy.large.text : copy.small.text, source, length);
    TF_StringDealloc(string);
    *(String *)string = copy;
}

void TF_StringAssignView(TF_TString *string, const char *source, size_t length) {
    TF_StringDealloc(string);
    ((String *)string)->view.tag = length << FORM_BITS | VIEW;
    ((String *)string)->view.text = source;
}

const char *TF_StringGetDataPointer(const TF_TString *opaque) {
    const String *string = (const String *)opaque;
    switch (form_of(string)) {
    case SMALL: return string->small.text;
    case LARGE: return string->large.text;
    case OFFSET: return (const char *)string + string->offset.distance;
    default: return string->view.text;
    }
}

size_t TF_StringGetSize(const TF_TString *opaque) {
    const String *string = (const String *)opaque;
    int form = form_of(string);
    return (form == SMALL ? string->small.tag : form == OFFSET ? string->offset.tag : string->large.tag) >> FORM_BITS;
}

size_t TF_DataTypeSize(TF_DataType type) {
    switch (type) {
    case TF_BOOL: case TF_INT8: case TF_UINT8: case TF_QINT8: case TF_QUINT8: return 1;
    case TF_HALF: case TF_BFLOAT16: case TF_INT16: case TF_UINT16: case TF_QINT16: case TF_QUINT16: return 2;
    case TF_FLOAT: case TF_INT32: case TF_UINT32: case TF_QINT32: return 4;
    case TF_DOUBLE: case TF_INT64: case TF_UINT64: case TF_COMPLEX64: return 8;
    case TF_COMPLEX128: return 16;
    default: return 0;
    }
}

static size_t element_size(TF_DataType type) { return type == TF_STRING ? sizeof(TF_TString) : TF_DataTypeSize(type); }

TF_Tensor *TF_NewTensor(TF_DataType type, const int64_t *dims, int rank, void *data, size_t length,
                        void (*deallocator)(void *, size_t, void *), void *argument) {
    int64_t count = 1;
    size_t needed;
    bool valid = rank >= 0;
    for (int axis = 0; valid && axis < rank; axis++)
        valid = dims[axis] >= 0 && !__builtin_mul_overflow(count, dims[axis], &count);
    if (!valid || __builtin_mul_overflow(count, element_size(type), &needed) || length < needed) {
        if (deallocator) deallocator(data, length, argument);
        return NULL;
    }
    TF_Tensor *tensor = allocate(1, sizeof *tensor + rank * sizeof *dims);
    *tensor = (TF_Tensor){type, rank, count, data, length, deallocator, argument};
    for (int axis = 0; axis < rank; axis++) tensor->dims[axis] = dims[axis];
    return tensor;
}

static void free_elements(void *data, size_t length, void *argument) {
    (void)length, (void)argument;
    free(data);
}

static void free_strings(void *data, size_t length, void *argument) {
    for (size_t i = 0; i < length / sizeof(TF_TString); i++) TF_StringDealloc((TF_TString *)data + i);
    free_elements(data, length, argument);
}

/* A variant that a run has given holds the handle of its value. */
static void free_variant(void *data, size_t length, void *argument) {
    fg_release(*(fg_value *)data);
    free_elements(data, length, argument);
}

static TF_Tensor *unset_tensor(TF_DataType type, const int64_t *dims, int rank, size_t length) {
    void *data;
    bool is_huge = length >= 2 * HUGE_PAGE;
    if (posix_memalign(&data, is_huge ? HUGE_PAGE : ALIGNMENT, length ? length : 1) != 0) return NULL;
    /* Faulting in small pages would take longer than filling them. */
    if (is_huge) madvise(data, length, MADV_HUGEPAGE);
    return TF_NewTensor(type, dims, rank, data, length, free_elements, NULL);
}

TF_Tensor *TF_AllocateTensor(TF_DataType type, const int64_t *dims, int rank, size_t length) {
    TF_Tensor *tensor = unset_tensor(type, dims, rank, length);
    if (tensor) memset(tensor->data, 0, length);
    return tensor;
}

void TF_DeleteTensor(TF_Tensor *tensor) {
    if (tensor && tensor->deallocator) tensor->deallocator(tensor->data, tensor->length, tensor->argument);
    free(tensor);
}

TF_DataType TF_TensorType(const TF_Tensor *tensor) { return tensor->type; }
int TF_NumDims(const TF_Tensor *tensor) { return tensor->rank; }
int64_t TF_Dim(const TF_Tensor *tensor, int axis) { return 0 <= axis && axis < tensor->rank ? tensor->dims[axis] : -1; }
int64_t TF_TensorElementCount(const TF_Tensor *tensor) { return tensor->count; }
size_t TF_TensorByteSize(const TF_Tensor *tensor) { return tensor->length; }
void *TF_TensorData(const TF_Tensor *tensor) { return tensor->data; }

static int32_t strings_to_value(const TF_Tensor *tensor, fg_value *value) {
    const TF_TString *strings = tensor->data;
    int64_t *ends = allocate(tensor->count, sizeof *ends), total = 0;
    for (int64_t i = 0; i < tensor->count; i++) ends[i] = total += TF_StringGetSize(strings + i);
    char *joined = allocate(total, 1), *end = joined;
    for (int64_t i = 0; i < tensor->count; i++)
        end = mempcpy(end, TF_StringGetDataPointer(strings + i), TF_StringGetSize(strings + i));
    int32_t code = fg_tf_strings_new(tensor->dims, tensor->rank, joined, total, ends, tensor->count, value);
    free(joined);
    free(ends);
    return code;
}

bool to_value(const TF_Tensor *tensor, fg_value *value, TF_Status *status) {
    if (!tensor) return refuse(status, TF_INVALID_ARGUMENT, "A tensor is NULL. See whether its bytes fit its shape.");
    if (tensor->type == TF_STRING) return note(status, strings_to_value(tensor, value));
    if (tensor->deallocator == free_variant) return note(status, fg_tf_share(*(fg_value *)tensor->data, value));
    int64_t length = tensor->count * element_size(tensor->type);
    return note(status, fg_tensor_new(tensor->type, tensor->dims, tensor->rank, tensor->data, length, value));
}

bool to_passing_value(const TF_Tensor *tensor, fg_value *value, TF_Status *status) {
    /* A bool may need to be made 0 or 1, and machine code counts on aligned elements. */
    size_t size = tensor && tensor->type != TF_BOOL ? TF_DataTypeSize(tensor->type) : 0;
    if (!size || tensor->count * size < LARGE_TENSOR || (uintptr_t)tensor->data % size)
        return to_value(tensor, value, status);
    return note(status, fg_tf_borrow(tensor->type, tensor->dims, tensor->rank, tensor->data, tensor->length, value));
}

static int32_t fill_strings(TF_Tensor *tensor, fg_value value) {
    int32_t code = FG_OK;
    tensor->deallocator = free_strings;
    for (int64_t i = 0, length; code == FG_OK && i < tensor->count; i++) {
        const char *text;
        code = fg_string_read(value, i, &text, &length);
        TF_StringCopy((TF_TString *)tensor->data + i, text, length);
    }
    return code;
}

/* A large result is the memory of its value, whose handle it holds. */
static void release_value(void *data, size_t length, void *handle) {
    (void)data, (void)length;
    fg_release((fg_value)handle);
}

TF_Tensor *from_value(fg_value value, bool is_own, TF_Status *status) {
    int32_t type;
    int64_t address, count, rank, dims[MOST_DIMENSIONS];
    if (!note(status, fg_tf_measure(value, MOST_DIMENSIONS, &type, &address, &count, &rank, dims))) return NULL;
    size_t length = type == TF_VARIANT ? sizeof value : count * element_size(type);
    bool is_plain = type != TF_STRING && type != TF_VARIANT;
    fg_value kept;
    if (is_own && is_plain && length >= LARGE_TENSOR && address % ALIGNMENT == 0 && !fg_tf_share(value, &kept))
        return TF_NewTensor(type, dims, rank, (void *)address, length, release_value, (void *)kept);
    TF_Tensor *tensor = is_plain ? unset_tensor(type, dims, rank, length) : TF_AllocateTensor(type, dims, rank, length);
    if (!tensor)
        refuse(status, TF_RESOURCE_EXHAUSTED, "There is not enough memory for a result.");
    else if (is_plain)
        memcpy(tensor->data, (const void *)address, length);
    else if (type == TF_STRING)
        note(status, fill_strings(tensor, value));
    else if (note(status, fg_tf_share(value, tensor->data)))
        tensor->deallocator = free_variant;
    if (status->code == TF_OK) return tensor;
    TF_DeleteTensor(tensor);
    return NULL;
}

TF_Tensor *taken(fg_value value, TF_Status *status) {
    TF_Tensor *tensor = from_value(value, false, status);
    fg_release(value);
    return tensor;
}

void fill_buffer(TF_Buffer *buffer, fg_value bytes, TF_Status *status) {
    TF_Tensor *tensor = taken(bytes, status);
    if (tensor && buffer) {
        TF_Buffer *copy = TF_NewBufferFromString(tensor->data, tensor->length);
        *buffer = *copy;
        free(copy);
    }
    TF_DeleteTensor(tensor);
}
