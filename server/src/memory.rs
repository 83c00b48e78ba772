//! What the allocator holds of the process's memory.

/// Gives freed memory back to the system. The allocator would keep it for a second, in which one large piece of
/// work after another could take the node far past `--memory`. So this comes between them.
pub fn give_back() {
    mimalloc::collect(true);
}
