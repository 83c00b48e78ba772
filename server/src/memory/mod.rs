//! Helpers that spare the processor from waiting for memory, and the process from holding too much of it.

mod prefetch;
pub mod sort;

pub use prefetch::prefetch;

/// Gives freed memory back to the system. The allocator would keep it for a second, in which one large piece of
/// work after another could take the node far past `--memory`. So this comes between them.
pub fn give_back() {
    mimalloc::collect(true);
}
