#pragma once

#include "ops/linalg/householder.h"
#include "ops/linalg/orthogonal/numbers.h"

// The eigenvalues of a general matrix take a series of phases, each of which builds its part of a kernel. One group can
// go through them all. docs/linalg.md defines their bits. No barrier is inside a branch, since PoCL would copy the rest
// of the kernel for each.
namespace isobit::ops::orthogonal {

/// The rows of the notes, which have the matrix's dtype.
enum EigNote : std::uint8_t { vector_note, tau_note, scale_note, note_count };
/// The rows of the ledger, which has integers.
enum EigEntry : std::uint8_t {
  order_entry,  // for each row of H, the row of the input that it came from
  shift_entry,  // each row of the input is divided by 2 to this power, and its column multiplied
  // The others serve only for balancing.
  unsorted_entry,
  key_entry,
  row_links_entry,
  column_links_entry,
  entry_count
};

/// A kernel's memories. Those of the eigenvectors need not exist.
struct EigMemories {
  StackArgument input;
  /// The matrix H, and to its right Zᴴ, where Z H Zᴴ is the balanced input.
  StackArgument work;
  StackArgument notes;
  StackArgument ledger;
  /// These three are complex. The triangular T has the Z that goes with it below it. The solutions are the eigenvectors
  /// of T, and below them those of the input.
  StackArgument schur;
  StackArgument solutions;
  StackArgument found;
  StackArgument eigenvalues;
  StackArgument eigenvectors;
};

/// A matrix in a temporary. Each row has its real parts first, so that vectors need no shuffles.
class Planes {
 public:
  /// The stack is real, and has two rows for each complex one.
  Planes(KernelBuilder& builder, const StackArgument& stack, DType dtype, Value matrix)
      : parts_(builder, stack, part_dtype(dtype), matrix), is_complex_(is_complex(dtype)) {}

  Number load(Value row, Value column, Value guard = {}, int lanes = 1) const;
  /// It does not keep the bits of a NaN.
  void store(Value row, Value column, const Number& x, Value guard = {}) const;

 private:
  MatrixAccess parts_;
  bool is_complex_;
};

/// The threads that work on one matrix. They may belong to several groups, if the kernel has a single phase.
class EigTeam {
 public:
  EigTeam(KernelBuilder& of_builder, DType of_dtype, const EigMemories& of_memories, Value of_size, Value groups);

  Value index(int64_t number) const { return builder.integer(number); }
  /// Shares out the numbers from `first` to below `end`, `lanes` at a time.
  void for_each(Value first, Value end, int lanes, const std::function<void(Value)>& visit) const;
  /// Runs the steps in one thread.
  void alone(const std::function<void()>& steps) const;

  Value entry(EigEntry kind, Value i) const { return convert(ledger_.load(index(kind), i).real, int64); }
  void set_entry(EigEntry kind, Value i, Value value) const { ledger_.store(index(kind), i, {convert(value, int32)}); }
  Value two_to(Value power) const;
  /// The power of two that the matrix was multiplied by. It is NaN if the results are to be.
  Value scale() const;
  void set_scale(Value scale) const;
  /// Below this, an element of the scaled matrix counts as zero.
  double tiny() const;
  double epsilon() const;

  KernelBuilder& builder;
  const DType dtype;
  const DType complex_dtype;
  const EigMemories& memories;
  const bool has_vectors;
  const Value size;
  const Value matrix;
  /// The columns of `work`.
  const Value width;
  const Planes work;
  const Planes notes;

 private:
  MatrixAccess ledger_;
  Value number_;
  Value count_;
};

/// Brings elements of any size to one at which a Reflector neglects none that matters.
class ReflectorScale {
 public:
  explicit ReflectorScale(Value largest) : unit_(unit_scale(largest)) {}

  Number up(const Number& x) const;
  Value down(Value x) const;

 private:
  Value unit_;
};

/// The eigenvalues of a block (a b; c d) on the diagonal of H. All fields are complex.
struct BlockEigenvalues {
  BlockEigenvalues(const EigTeam& team, Value first_row);

  /// They are those nearer a and nearer d. Of a conjugate pair, the first has the positive imaginary part.
  Number first;
  Number second;
  /// An eigenvector for the first, which is not normalised.
  std::array<Number, 2> vector;
};

inline Number as_complex(const Number& x) { return {x.real, x.is_complex() ? x.imag : x.real.like(0)}; }
/// The quotient of complex numbers, whose divisor is not zero.
Number quotient(const Number& a, const Number& b);

/// Permutes, balances and scales the input into H, and makes Z the identity.
void balance(const EigTeam& team);

// These three zero column j of H below its subdiagonal.
void make_column_reflector(const EigTeam& team, Value j);
void reflect_columns(const EigTeam& team, Value j, int lanes);
void reflect_rows(const EigTeam& team, Value j);

/// Iterates until the diagonal of H has only blocks of one and two rows.
void iterate(const EigTeam& team, int lanes);
/// Finds the eigenvalues of those blocks, and rotates them into a complex triangle.
void split_blocks(const EigTeam& team);
/// Stores the eigenvalues and the eigenvectors, in their order.
void store_eigenpairs(const EigTeam& team, int lanes);

}  // namespace isobit::ops::orthogonal
