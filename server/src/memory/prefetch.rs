//! Asks the processor for memory ahead of its use, so that several cache misses can overlap.

use prefetch_index::prefetch_index;

const LINE_BYTES: usize = 64;
const MAX_LINES: usize = 4;

/// Starts to fetch `items`, or if they are many, the first few and the last.
#[inline]
pub fn prefetch<T>(items: &[T]) {
    let step = (LINE_BYTES / size_of::<T>()).max(1);
    (0..items.len()).step_by(step).take(MAX_LINES).for_each(|at| prefetch_index(items, at));
    prefetch_index(items, items.len());
}
