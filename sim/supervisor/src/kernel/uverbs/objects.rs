//! A context's objects, by handle.

use super::mappings::{PAGE_SIZE, Record};
use crate::kernel::{numbers::Numbers, pipes::FileId};
use nix::errno::Errno;
use qedr_model::{CqId, QpId, Region, SrqId};
use std::collections::BTreeMap;

/// What an object is.
#[derive(Clone, Copy)]
pub enum Kind {
    Pd(u16),
    Xrcd(u16),
    Mr {
        tid: u32,
    },
    Cq {
        id: CqId,
        channel: Option<FileId>,
    },
    Srq {
        id: SrqId,
        xrc: bool,
        max_wr: u32,
        max_sge: u32,
        limit: u32,
    },
    /// One of perhaps several handles to a QP. Only the one that created it gets its events.
    Qp {
        id: QpId,
        /// Tells apart two QPs that were given one number.
        serial: u64,
        opened: bool,
    },
}

impl Kind {
    /// The model's name for an object that can have events.
    pub fn in_model(self) -> Option<qedr_model::Object> {
        match self {
            Self::Cq { id, .. } => Some(qedr_model::Object::Cq(id)),
            Self::Srq { id, .. } => Some(qedr_model::Object::Srq(id)),
            Self::Qp { id, opened: false, .. } => Some(qedr_model::Object::Qp(id)),
            _ => None,
        }
    }
}

/// One object.
pub struct Object {
    pub kind: Kind,
    /// What its events carry.
    pub user_handle: u64,
    /// The handles of the objects that it keeps from being destroyed.
    parents: Vec<u32>,
    children: u32,
    pub pinned_bytes: u64,
    pub records: Vec<Record>,
    pub async_events: u32,
    pub completion_events: u32,
}

impl Object {
    /// An object that holds nothing yet.
    pub fn new(kind: Kind, user_handle: u64, parents: impl IntoIterator<Item = u32>) -> Self {
        Self {
            kind,
            user_handle,
            parents: parents.into_iter().collect(),
            children: 0,
            pinned_bytes: 0,
            records: Vec::new(),
            async_events: 0,
            completion_events: 0,
        }
    }

    /// The same, holding the pages of `regions`.
    pub fn pinning<'a>(mut self, regions: impl IntoIterator<Item = &'a Region>) -> Self {
        for region in regions {
            let lead = region.address() % *PAGE_SIZE;
            self.pinned_bytes += (lead + region.len).next_multiple_of(*PAGE_SIZE);
        }
        self
    }

    /// Whether another object depends on it.
    pub fn is_busy(&self) -> bool {
        self.children > 0
    }
}

/// The table of handles.
#[derive(Default)]
pub struct Objects {
    handles: Numbers,
    objects: BTreeMap<u32, Object>,
}

/// Looks a handle up as one [`Kind`]: ENOENT if it is unused, and EINVAL if it is of another.
macro_rules! lookup {
    ($objects:expr, $handle:expr, $pattern:pat => $value:expr) => {
        $objects.get($handle).and_then(|object| match object.kind {
            $pattern => Ok($value),
            _ => Err(nix::errno::Errno::EINVAL),
        })
    };
}
pub(super) use lookup;

impl Objects {
    /// Gives `object` a handle.
    pub fn insert(&mut self, object: Object) -> u32 {
        for parent in &object.parents {
            self.objects.entry(*parent).and_modify(|parent| parent.children += 1);
        }
        let handle = self.handles.take();
        self.objects.insert(handle, object);
        handle
    }

    /// Takes an object out.
    pub fn remove(&mut self, handle: u32) -> nix::Result<Object> {
        let object = self.objects.remove(&handle).ok_or(Errno::ENOENT)?;
        self.handles.free(handle);
        for parent in &object.parents {
            self.objects.entry(*parent).and_modify(|parent| parent.children -= 1);
        }
        Ok(object)
    }

    /// The object with this handle.
    pub fn get(&self, handle: u32) -> nix::Result<&Object> {
        self.objects.get(&handle).ok_or(Errno::ENOENT)
    }

    /// The same, to change it.
    pub fn get_mut(&mut self, handle: u32) -> nix::Result<&mut Object> {
        self.objects.get_mut(&handle).ok_or(Errno::ENOENT)
    }

    /// All of them.
    pub fn iter(&self) -> impl Iterator<Item = (u32, &Object)> {
        self.objects.iter().map(|(&handle, object)| (handle, object))
    }

    /// Firmware's number for the PD with this handle.
    pub fn pd(&self, handle: u32) -> nix::Result<u16> {
        lookup!(self, handle, Kind::Pd(id) => id)
    }

    /// Firmware's number for the XRC domain with this handle.
    pub fn xrcd(&self, handle: u32) -> nix::Result<u16> {
        lookup!(self, handle, Kind::Xrcd(id) => id).map_err(|_| Errno::EINVAL)
    }

    /// The CQ with this handle.
    pub fn cq(&self, handle: u32) -> nix::Result<CqId> {
        lookup!(self, handle, Kind::Cq { id, .. } => id)
    }

    /// The QP with this handle, and its serial.
    pub fn qp(&self, handle: u32) -> nix::Result<(QpId, u64)> {
        lookup!(self, handle, Kind::Qp { id, serial, .. } => (id, serial))
    }
}
