//! Helpers that spare the processor from waiting for memory, and the process from holding too much of it.

mod prefetch;
pub mod sort;

pub use prefetch::prefetch;

/// Gives freed memory back to the system. The allocator would keep it for a second, in which one large piece of
/// work after another could take the node far past `--memory`. So this comes between them.
pub fn give_back() {
    mimalloc::collect(true);
}

/// The same for what RocksDB has freed. It uses the C library's allocator, and glibc keeps each thread's peak for good.
pub fn give_back_of_stores() {
    #[cfg(target_env = "gnu")]
    {
        // SAFETY: any thread may call it at any time, with any argument.
        #[allow(unsafe_code)]
        unsafe extern "C" {
            safe fn malloc_trim(pad: usize) -> std::ffi::c_int;
        }
        malloc_trim(0);
    }
}
