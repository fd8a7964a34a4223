//! Devices, their attributes and their asynchronous events.

use std::{ffi::CStr, ptr::NonNull, slice, time::Duration};

use crate::{
    Error, Object, Result,
    error::{code, pointer, readable, status},
    inline,
    sys::*,
};

/// An open device.
pub type Context = Object<ibv_context>;

/// An asynchronous event, already acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AsyncEvent {
    /// One of `IBV_EVENT_*`.
    pub kind: ibv_event_type,
    /// The address of the QP, CQ or SRQ, or the port's number.
    pub element: usize,
}

struct DeviceList {
    list: NonNull<*mut ibv_device>,
    count: usize,
}

impl DeviceList {
    fn get() -> Result<Self> {
        let mut count = 0;
        // SAFETY: `count` is writable.
        let list = pointer("ibv_get_device_list", || unsafe { ibv_get_device_list(&mut count) })?;
        Ok(Self { list, count: count.try_into().unwrap_or(0) })
    }

    fn iter(&self) -> impl Iterator<Item = (String, *mut ibv_device)> {
        // SAFETY: the list holds `count` devices, which live as long as it does.
        let devices = unsafe { slice::from_raw_parts(self.list.as_ptr(), self.count) };
        // SAFETY: as above.
        devices.iter().map(|&device| (unsafe { name_of(device) }, device))
    }
}

impl Drop for DeviceList {
    fn drop(&mut self) {
        // SAFETY: the list is ours; open contexts hold their own references to their devices.
        unsafe { ibv_free_device_list(self.list.as_ptr()) };
    }
}

/// # Safety
/// `device` is live.
unsafe fn name_of(device: *mut ibv_device) -> String {
    // SAFETY: a live device has a NUL-terminated name.
    unsafe { CStr::from_ptr(ibv_get_device_name(device)) }.to_string_lossy().into_owned()
}

/// The names of the devices that some provider serves.
pub fn device_names() -> Result<Vec<String>> {
    Ok(DeviceList::get()?.iter().map(|(name, _)| name).collect())
}

impl Context {
    /// Opens the device called `name`; ENODEV if there is none.
    pub fn open(name: &str) -> Result<Self> {
        const CALL: &str = "ibv_open_device";
        let list = DeviceList::get()?;
        let found = list.iter().find(|(other, _)| other == name);
        let (_, device) = found.ok_or(Error { call: CALL, errno: libc::ENODEV })?;
        // SAFETY: the list keeps the device alive.
        Self::create(CALL, [], || unsafe { ibv_open_device(device) })
    }

    /// Opens the same device again.
    pub fn reopen(&self) -> Result<Self> {
        // SAFETY: this context keeps the device alive.
        Self::create("ibv_open_device", [], || unsafe { ibv_open_device(self.device()) })
    }

    /// The device, which lives as long as this context.
    pub fn device(&self) -> *mut ibv_device {
        // SAFETY: the context is live, and this field never changes.
        unsafe { (*self.raw()).device }
    }

    /// The device's name.
    pub fn name(&self) -> String {
        // SAFETY: the context keeps its device alive.
        unsafe { name_of(self.device()) }
    }

    /// Whether the device speaks iWARP rather than RoCE.
    pub fn is_iwarp(&self) -> bool {
        // SAFETY: the context keeps its device alive.
        unsafe { (*self.device()).transport_type == IBV_TRANSPORT_IWARP }
    }

    /// `ibv_query_device`.
    pub fn query_device(&self) -> Result<ibv_device_attr> {
        let mut attr = ibv_device_attr::default();
        // SAFETY: the context is live and `attr` is writable.
        code("ibv_query_device", unsafe { ibv_query_device(self.raw(), &mut attr) })?;
        Ok(attr)
    }

    /// `ibv_query_device_ex`.
    pub fn query_device_ex(&self) -> Result<ibv_device_attr_ex> {
        let mut attr = ibv_device_attr_ex::default();
        // SAFETY: the context is live and `attr` is writable.
        code("ibv_query_device_ex", unsafe { inline::ibv_query_device_ex(self.raw(), &mut attr) })?;
        Ok(attr)
    }

    /// `ibv_query_port`.
    pub fn query_port(&self, port: u8) -> Result<ibv_port_attr> {
        let mut attr = ibv_port_attr::default();
        // SAFETY: the context is live and `attr` is writable.
        code("ibv_query_port", unsafe { inline::ibv_query_port(self.raw(), port, &mut attr) })?;
        Ok(attr)
    }

    /// `ibv_query_gid`.
    pub fn query_gid(&self, port: u8, index: u8) -> Result<[u8; 16]> {
        let mut gid = ibv_gid::default();
        // SAFETY: the context is live, `gid` is writable, and any bytes are a GID.
        unsafe {
            status("ibv_query_gid", ibv_query_gid(self.raw(), port, index.into(), &mut gid))?;
            Ok(gid.raw)
        }
    }

    /// Takes and acknowledges the next asynchronous event, if one comes within `timeout`.
    pub fn async_event(&self, timeout: Duration) -> Result<Option<AsyncEvent>> {
        // SAFETY: the context is live, and this field never changes.
        if !readable(unsafe { (*self.raw()).async_fd }, timeout)? {
            return Ok(None);
        }
        let mut event = ibv_async_event::default();
        // SAFETY: `event` is writable and was zeroed, so the widest member of its union is set.
        unsafe {
            status("ibv_get_async_event", ibv_get_async_event(self.raw(), &mut event))?;
            ibv_ack_async_event(&mut event);
            Ok(Some(AsyncEvent { kind: event.event_type, element: event.element.qp.addr() }))
        }
    }
}
