//! The preloaded library must behave as system calls do, wherever a program makes them.

use std::{ffi::CString, fs::File, os::fd::AsRawFd, ptr::null_mut};

use qedr_tests::{Pair, Sim};

#[test]
fn the_device_nodes_may_be_read_and_written() {
    Sim::new().run(|| {
        let access = |name, mode| {
            let path = CString::new(format!("/dev/infiniband/{name}")).unwrap();
            // SAFETY: the path is a C string.
            unsafe { libc::access(path.as_ptr(), mode) == 0 }
        };
        assert!(access("uverbs1", libc::R_OK | libc::W_OK) && access("rdma_cm", libc::F_OK));
        assert!(!access("uverbs1", libc::X_OK) && !access("uverbs2", libc::F_OK));
    });
}

/// As memory hooks do. The simulated kernel refuses a device without a context with EINVAL, where
/// the real one would refuse the pipe that stands for it with EACCES.
#[test]
fn mmap_by_syscall_reaches_the_simulated_kernel() {
    Sim::new().run(|| {
        let device = File::open("/dev/infiniband/uverbs0").unwrap();
        let (access, fd) = (libc::PROT_WRITE, device.as_raw_fd());
        // SAFETY: the kernel would pick the address.
        let result = unsafe {
            libc::syscall(libc::SYS_mmap, 0u64, 4096u64, access, libc::MAP_SHARED, fd, 0u64)
        };
        let errno = std::io::Error::last_os_error().raw_os_error();
        assert_eq!((result, errno), (-1, Some(libc::EINVAL)));
    });
}

/// Of the calls that a verb makes on a real kernel, neither `ioctl` nor `mmap` is one.
#[test]
fn commands_mappings_and_doorbells_are_no_cancellation_points() {
    const DISABLE: i32 = 1;
    unsafe extern "C" {
        fn pthread_setcancelstate(state: i32, old: *mut i32) -> i32;
    }
    Sim::new().stock().run(|| {
        let pair = Pair::new();
        // SAFETY: the request is withdrawn from effect before anything can act on it.
        unsafe { libc::pthread_cancel(libc::pthread_self()) };
        let cq = pair.a.context.create_cq(1, None);
        let armed = cq.as_ref().map(|cq| cq.arm(false).is_ok());
        // SAFETY: the old state is not wanted.
        unsafe { pthread_setcancelstate(DISABLE, null_mut()) };
        assert!(armed.unwrap());
    });
}
