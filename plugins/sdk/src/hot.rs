//! Variables of a thread that are read or set at every record.
//!
//! The compiler does not always inline `thread_local!`, and a guest has only one thread.

/// Like `thread_local!`, for a `Cell` that is used only by `get`, `set`, `take` and `replace`.
macro_rules! hot_cells {
    ($($(#[$doc:meta])* static $name:ident: Cell<$kind:ty> = $first:expr;)+) => {$(
        $(#[$doc])*
        #[cfg(all(target_arch = "wasm32", not(target_feature = "atomics")))]
        static $name: $crate::hot::Unshared<$kind> = $crate::hot::Unshared(std::cell::Cell::new($first));
        #[cfg(not(all(target_arch = "wasm32", not(target_feature = "atomics"))))]
        thread_local!(static $name: std::cell::Cell<$kind> = const { std::cell::Cell::new($first) });
    )+};
}

pub(crate) use hot_cells;
#[cfg(all(target_arch = "wasm32", not(target_feature = "atomics")))]
pub(crate) use unshared::Unshared;

#[cfg(all(target_arch = "wasm32", not(target_feature = "atomics")))]
mod unshared {
    use std::cell::Cell;

    pub(crate) struct Unshared<T>(pub(crate) Cell<T>);

    // SAFETY: without the `atomics` feature, a module's memory cannot be shared with a second thread.
    unsafe impl<T> Sync for Unshared<T> {}

    impl<T> std::ops::Deref for Unshared<T> {
        type Target = Cell<T>;

        #[inline(always)]
        fn deref(&self) -> &Cell<T> {
            &self.0
        }
    }
}
