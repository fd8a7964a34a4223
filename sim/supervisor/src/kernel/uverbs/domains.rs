//! Protection domains, XRC domains and memory regions.

use super::abi::*;
use super::objects::{Kind, Object};
use super::{Call, command::Command, mappings::PAGE_SIZE};
use crate::bus;
use crate::kernel::require;
use kernel_abi::AllocPdResponse;
use nix::errno::Errno::{EAGAIN, EFAULT, EINVAL, ENODATA, EOPNOTSUPP};
use qedr_model::{Gid, MrParams, Region};
use zerocopy::IntoBytes;

/// An XRC domain, which contexts share by naming the same file.
pub struct Xrcd {
    file: Option<bus::OpenFile>,
    handles: u32,
}

impl Call<'_> {
    pub(super) fn alloc_pd(&mut self, command: &Command) -> nix::Result<()> {
        let (ib_uverbs_alloc_pd { .. }, parts) = command.split()?;
        let id = self.platform.fabric.alloc_pd(self.caller.adapter).map_err(|_| EINVAL)?;
        let pd_handle = self.insert(Object::new(Kind::Pd(id), 0, None));
        let response = AllocPdResponse { pd_id: id.into(), reserved: 0 };
        parts.respond_with(
            &ib_uverbs_alloc_pd_resp { pd_handle, ..Default::default() },
            response.as_bytes(),
        )
    }

    pub(super) fn open_xrcd(&mut self, command: &Command) -> nix::Result<()> {
        let (ib_uverbs_open_xrcd { fd, oflags, .. }, parts) = command.split()?;
        let [fd, oflags] = [fd, oflags].map(|field| i32::from_ne_bytes(field.to_ne_bytes()));
        let Call { caller, shared, .. } = self;
        let file = (fd != -1).then(|| bus::open_file(caller.process.pid, fd)).transpose()?;
        let existing = shared.xrcds.iter().find_map(|(&(adapter, id), xrcd)| {
            let (own, named) = xrcd.file.as_ref().zip(file.as_ref())?;
            let same_file = (own.device, own.inode) == (named.device, named.inode);
            (adapter == caller.adapter && same_file).then_some(id)
        });
        let id = match existing {
            Some(id) => require(oflags & libc::O_EXCL == 0, EINVAL).map(|()| id)?,
            None => {
                require(file.is_none() || oflags & libc::O_CREAT != 0, EAGAIN)?;
                self.platform.fabric.alloc_xrcd(caller.adapter).map_err(|_| EINVAL)?
            }
        };
        shared.xrcds.entry((caller.adapter, id)).or_insert(Xrcd { file, handles: 0 }).handles += 1;
        let xrcd_handle = self.insert(Object::new(Kind::Xrcd(id), 0, None));
        parts.respond(&ib_uverbs_open_xrcd_resp { xrcd_handle, ..Default::default() })
    }

    /// Drops one handle to an XRC domain, and with the last one the domain.
    pub(super) fn put_xrcd(&mut self, id: u16) -> Result<(), qedr_model::Error> {
        let key = (self.caller.adapter, id);
        match self.shared.xrcds.get_mut(&key) {
            Some(xrcd) if xrcd.handles > 1 => xrcd.handles -= 1,
            _ => {
                self.shared.xrcds.remove(&key);
                self.platform.fabric.dealloc_xrcd(self.caller.adapter, id)?;
            }
        }
        Ok(())
    }

    pub(super) fn register_mr(&mut self, command: &Command) -> nix::Result<()> {
        let (request, parts) = command.split()?;
        let ib_uverbs_reg_mr { start, length, hca_va, pd_handle, access_flags: flags, .. } =
            request;
        require(start % *PAGE_SIZE == hca_va % *PAGE_SIZE, EINVAL)?;
        let rights = access::rights(flags);
        require(rights.local_write || !(rights.remote_write || rights.remote_atomic), EINVAL)?;
        require(flags & !access::SUPPORTED == 0, EINVAL)?;
        require(flags & (access::ON_DEMAND | access::FLUSH) == 0, EOPNOTSUPP)?;
        let pd = self.context.objects.pd(pd_handle)?;

        // qedr reports every failure to pin as EFAULT. No bytes in the middle of a page pin it.
        require(self.caller.pinnable, EFAULT)?;
        let lead = start % *PAGE_SIZE;
        self.pin(start - lead, length.saturating_add(lead)).map_err(|_| EFAULT)?;
        let memory = Region::contiguous(self.caller.process.space, start, length);

        let (fabric, adapter) = (&mut self.platform.fabric, self.caller.adapter);
        let tid = fabric.alloc_tid(adapter).map_err(|_| EINVAL)?;
        let object = Object::new(Kind::Mr { tid }, 0, [pd_handle]).pinning([&memory]);
        let params = MrParams { key: 0, pd, access: rights, iova: hca_va, memory };
        if fabric.register_tid(adapter, tid, params).is_err() {
            let _ = fabric.free_tid(adapter, tid);
            return Err(EINVAL);
        }
        let (mr_handle, lkey) = (self.insert(object), tid << 8);
        let rkey = if flags & access::REMOTE != 0 { lkey } else { 0 };
        parts.respond(&ib_uverbs_reg_mr_resp { mr_handle, lkey, rkey, ..Default::default() })
    }

    /// The GID from which a RoCE path starts, if the path is valid.
    pub(super) fn source_gid(&self, is_global: u8, index: u8, dgid: Gid) -> nix::Result<Gid> {
        let machine = &self.platform.machine;
        require(is_global != 0 && index < machine.gid_slots(), EINVAL)?;
        let sgid = *machine.gids(self.caller.adapter).get(usize::from(index)).ok_or(ENODATA)?;
        let is_ipv4 = |gid| std::net::Ipv6Addr::from(gid).to_ipv4_mapped().is_some();
        require(is_ipv4(sgid) == is_ipv4(dgid), EINVAL)?;
        Ok(sgid)
    }
}
