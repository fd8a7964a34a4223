//! Calls that must be refused.

use qedr_verbs::Refused;

/// Posts ids from 0 up until the queue is full, which must be reported as ENOMEM. Returns how many
/// it took.
#[track_caller]
pub fn fill(mut post: impl FnMut(u64) -> std::result::Result<(), Refused>) -> u64 {
    let refusal = (0..1 << 17).find_map(|id| post(id).err().map(|refused| (id, refused.errno)));
    let (accepted, errno) = refusal.expect("a queue that fills up");
    assert_eq!(errno, libc::ENOMEM);
    accepted
}

/// The `errno` that `create` leaves, which must return null.
#[track_caller]
pub fn errno_of<T>(create: impl FnOnce() -> *mut T) -> i32 {
    // SAFETY: the location is this thread's own.
    unsafe { *libc::__errno_location() = 0 };
    assert!(create().is_null());
    std::io::Error::last_os_error().raw_os_error().unwrap()
}
