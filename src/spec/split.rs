//! Sharing tensors out among ranks.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::num::NonZero;

/// The rank that should own each tensor, given their lengths.
///
/// The longest go first, each to the rank that has least, so no rank has more
/// than 4/3 of what the best split would give the fullest. The result depends on
/// nothing else, so every rank can work it out alone.
///
/// ```
/// let ranks = 2.try_into().unwrap();
/// assert_eq!(wgpu_optim::balanced_split(&[3, 8, 4, 1], ranks), [1, 0, 1, 1]);
/// ```
pub fn balanced_split(lens: &[u64], ranks: NonZero<usize>) -> Vec<usize> {
    let mut longest_first: Vec<_> = (0..lens.len()).collect();
    longest_first.sort_by_key(|&tensor| Reverse(lens[tensor]));
    let used = 0..ranks.get().min(lens.len());
    let mut loads: BinaryHeap<_> = used.map(|rank| Reverse((0u64, rank))).collect();
    let mut owners = vec![0; lens.len()];
    for tensor in longest_first {
        let Reverse((load, rank)) = &mut *loads.peek_mut().expect("there is a rank");
        *load = load.saturating_add(lens[tensor]);
        owners[tensor] = *rank;
    }
    owners
}
