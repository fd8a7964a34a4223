//! The point at which a control verb lets its thread be cancelled.

unsafe extern "C-unwind" {
    fn pthread_testcancel();
}

/// Ends this thread if it has been cancelled.
///
/// # Safety
/// None of the provider's frames on the stack has anything to drop.
pub unsafe fn point() {
    // SAFETY: the caller's promise.
    unsafe { pthread_testcancel() };
}
