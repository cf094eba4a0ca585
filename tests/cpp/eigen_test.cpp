#include "devices.h"

#if __has_include(<Eigen/Core>)
#include <Eigen/Core>

namespace isobit {
namespace {

Eigen::MatrixXd counting_matrix() { return Eigen::MatrixXd{{1, 2, 3}, {4, 5, 6}}; }

TEST(Eigen, WrapSeesEachElementInItsPlace) {
  const auto expect = [](const Array& x, std::initializer_list<NestedNumbers> elements) {
    EXPECT_EQ(to_string(x), to_string(asarray(elements, float64, "cpu")));
  };
  Eigen::MatrixXd m = counting_matrix();
  const Eigen::Matrix<double, 2, 3, Eigen::RowMajor> by_rows = m;
  expect(wrap(m), {{1, 2, 3}, {4, 5, 6}});
  expect(wrap(by_rows), {{1, 2, 3}, {4, 5, 6}});
  expect(wrap(m.transpose()), {{1, 4}, {2, 5}, {3, 6}});
  expect(wrap(m.rightCols(2)), {{2, 3}, {5, 6}});
  expect(wrap(m.row(1)), {4, 5, 6});
  expect(wrap(by_rows.col(1)), {2, 5});
  expect(wrap(m.diagonal()), {1, 5});
  expect(wrap(m.array()), {{1, 2, 3}, {4, 5, 6}});
  using Strided = Eigen::Map<const Eigen::MatrixXd, 0, Eigen::Stride<Eigen::Dynamic, Eigen::Dynamic>>;
  expect(wrap(Strided(by_rows.data(), 2, 2, {3, 2})), {{1, 4}, {3, 6}});
  const Eigen::VectorXd none;
  expect(wrap(none), {});
}

TEST(Eigen, CopyToWritesAMatrixUnlessItIsConst) {
  Eigen::MatrixXd m = counting_matrix();
  copy_to(wrap(m.leftCols(2)), wrap(m.rightCols(2)) * 10);
  EXPECT_EQ(m, (Eigen::MatrixXd{{20, 30, 3}, {50, 60, 6}}));
  EXPECT_THROW(copy_to(wrap(std::as_const(m)), 0), ValueError);
  EXPECT_THROW(copy_to(wrap(Eigen::Map<const Eigen::VectorXd>(m.data(), 6)), 0), ValueError);
}

TEST(Eigen, AsarrayCopiesMatricesAndExpressions) {
  Eigen::MatrixXd m = counting_matrix();
  const Array copy = asarray(m, {.device = "interp"});
  const Array product = asarray(m * m.transpose(), float32, "interp");
  m.setZero();
  EXPECT_EQ(to_string(copy), to_string(asarray({{1, 2, 3}, {4, 5, 6}}, float64, "interp")));
  EXPECT_EQ(to_string(product), to_string(asarray({{14, 32}, {32, 77}}, float32, "interp")));
  EXPECT_EQ(asarray(Eigen::Vector2i(7, 8), {.device = "interp"}).to_vector<int>(), (std::vector{7, 8}));
}

}  // namespace
}  // namespace isobit
#else
TEST(Eigen, IsInstalled) { GTEST_SKIP() << "Eigen's headers are missing"; }
#endif
