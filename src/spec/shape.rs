//! The dimensions of a tensor.

use std::fmt;

/// A tensor's dimensions, in row-major order. A length converts to a shape of one dimension.
///
/// Its **rows** are its first dimension, and its **columns** are all the rest.
///
/// ```
/// let shape = wgpu_optim::Shape::from([100, 16, 3]);
/// assert_eq!((shape.rows(), shape.columns(), shape.elements()), (100, 48, 4800));
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Shape(Vec<u64>);

fn product(dims: &[u64]) -> u64 {
    dims.iter().fold(1, |product, &dim| product.saturating_mul(dim))
}

impl Shape {
    /// Each dimension's size.
    pub fn dims(&self) -> &[u64] {
        &self.0
    }

    /// The number of dimensions.
    pub fn rank(&self) -> usize {
        self.0.len()
    }

    /// The number of elements.
    pub fn elements(&self) -> u64 {
        product(&self.0)
    }

    /// The size of the first dimension. A scalar has one row.
    pub fn rows(&self) -> u64 {
        self.0.first().copied().unwrap_or(1)
    }

    /// The number of elements in a row.
    pub fn columns(&self) -> u64 {
        product(self.0.get(1..).unwrap_or_default())
    }

    /// The same shape with another number of rows.
    #[must_use]
    pub fn with_rows(&self, rows: u64) -> Self {
        Self([&[rows], self.0.get(1..).unwrap_or_default()].concat())
    }

    /// The tensor as one matrix of its rows and columns, or as a stack of its last two dimensions.
    pub(crate) fn matrices(&self, last_two_dims: bool) -> Matrices {
        match self.0.split_last_chunk() {
            Some((stack, &[rows, columns])) if last_two_dims => {
                Matrices { count: product(stack), rows, columns }
            }
            _ => Matrices { count: 1, rows: self.rows(), columns: self.columns() },
        }
    }
}

/// How a rule with state for each row or column sees a tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Matrices {
    pub count: u64,
    pub rows: u64,
    pub columns: u64,
}

impl Matrices {
    pub fn all_rows(self) -> u64 {
        self.count.saturating_mul(self.rows)
    }

    pub fn all_columns(self) -> u64 {
        self.count.saturating_mul(self.columns)
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl From<u64> for Shape {
    fn from(len: u64) -> Self {
        Self(vec![len])
    }
}

impl<const RANK: usize> From<[u64; RANK]> for Shape {
    fn from(dims: [u64; RANK]) -> Self {
        Self(dims.into())
    }
}

impl From<&[u64]> for Shape {
    fn from(dims: &[u64]) -> Self {
        Self(dims.into())
    }
}

impl From<Vec<u64>> for Shape {
    fn from(dims: Vec<u64>) -> Self {
        Self(dims)
    }
}

impl From<&Self> for Shape {
    fn from(shape: &Self) -> Self {
        shape.clone()
    }
}
