//! Selected rows, on the host.

use crate::spec::report::SkipReason;

/// The rows of a tensor that a [`Reference`](crate::Reference) step takes.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Rows<'a> {
    /// Every row.
    All,
    /// Those whose entry is not zero, beside a full gradient.
    Mask(&'a [u32]),
    /// These, beside a gradient with one row for each.
    List(&'a [u32]),
}

/// Where each element of a tensor finds its gradient.
#[derive(Clone, Debug)]
pub struct Selected {
    columns: usize,
    /// The gradient's row for each of the tensor's, unless every row is selected.
    sources: Option<Vec<Option<u32>>>,
    /// The gradient's rows that count toward the norm, in the same case.
    counted: Vec<u32>,
    /// What is wrong with a list.
    pub fault: Option<SkipReason>,
}

impl Selected {
    pub fn new(selection: Rows<'_>, rows: u64, columns: u64) -> Self {
        let mut selected =
            Self { columns: columns as usize, sources: None, counted: vec![], fault: None };
        let pairs: Vec<_> = match selection {
            Rows::All => return selected,
            Rows::Mask(mask) => (0..).zip(mask).filter(|p| *p.1 != 0).map(|p| (p.0, p.0)).collect(),
            Rows::List(list) => (0..).zip(list.iter().copied()).collect(),
        };
        let mut sources = vec![None; rows as usize];
        for (source, row) in pairs {
            let Some(slot) = sources.get_mut(row as usize) else {
                selected.fault = Some(SkipReason::RowOutOfRange);
                continue;
            };
            let repeated = slot.replace(source).map(|_| SkipReason::RepeatedRow);
            selected.fault = selected.fault.max(repeated);
            selected.counted.push(source);
        }
        Self { sources: Some(sources), ..selected }
    }

    /// The index of an element's gradient, if its row is selected.
    pub fn source(&self, element: usize) -> Option<usize> {
        let Some(sources) = &self.sources else { return Some(element) };
        let row = sources[element / self.columns]?;
        Some(row as usize * self.columns + element % self.columns)
    }

    /// The sum of squares of a whole gradient's selected rows.
    pub fn sum_of_squares<T: Copy + Into<f64> + Sync>(&self, grad: &[T]) -> f64 {
        let of_row = |&row: &u32| squares(&grad[row as usize * self.columns..][..self.columns]);
        match self.sources {
            None => sum_of_squares(grad),
            Some(_) => self.counted.iter().map(of_row).sum(),
        }
    }
}

fn squares<T: Copy + Into<f64>>(values: &[T]) -> f64 {
    values.iter().map(|&value| value.into().powi(2)).sum()
}

/// NaN or infinite if any value is.
pub fn sum_of_squares<T: Copy + Into<f64> + Sync>(values: &[T]) -> f64 {
    use rayon::prelude::*;
    // Collected in order, so that runs repeat to the bit.
    values.par_chunks(1 << 16).map(squares).collect::<Vec<_>>().iter().sum()
}

/// The source of a remapped row that takes the weights of old row `row`, and fresh state.
///
/// ```
/// // Keep rows 0 and 2, and clone row 2 with fresh state.
/// let sources = [0, 2, wgpu_optim::fresh(2)];
/// assert_eq!(sources[2] as i32, -1 - 2);
/// ```
pub const fn fresh(row: u32) -> u32 {
    !row
}

/// The old row whose weights a source of a remap names.
pub const fn weights_row(source: u32) -> u32 {
    if source.cast_signed() < 0 { !source } else { source }
}

/// Rows of `width` values gathered by `sources`. A source that names no row gives `missing`, repeated.
pub fn gather<T: Copy>(
    old: &[T],
    width: usize,
    sources: impl Iterator<Item = u32>,
    missing: &[T],
) -> Vec<T> {
    let mut new = Vec::new();
    for source in sources {
        match old.chunks(width.max(1)).nth(source as usize) {
            Some(row) => new.extend(row),
            None => new.extend(missing.iter().cycle().take(width)),
        }
    }
    new
}
