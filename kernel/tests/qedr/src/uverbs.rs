//! Commands written straight to the kernel, with whatever arguments a provider would never send.

use crate::memory::Pages;
use kernel_abi::*;
pub use qedr_verbs::uverbs::ALL_CONTEXT_FLAGS;
use qedr_verbs::{sys::*, uverbs};
use std::fs::File;
use std::{io, ptr};
use zerocopy::{Immutable, IntoBytes};

/// An address at which nothing is mapped.
pub const UNMAPPED: u64 = 0x1000;

/// The two parts of a response: the core's, and the driver's.
pub type Response<Core, Driver = ()> = io::Result<(Core, Driver)>;

/// The character device of `qedr0`.
pub struct Device(pub File);

impl Device {
    /// Opens it, with no context yet.
    pub fn open() -> io::Result<Self> {
        uverbs::open("/dev/infiniband/uverbs0").map(Self)
    }

    /// Opens it, with a context.
    pub fn with_context() -> io::Result<(Self, AllocContextResponse)> {
        let device = Self::open()?;
        let (_, context) = device.get_context(ALL_CONTEXT_FLAGS)?;
        Ok((device, context))
    }

    /// Sends one command. If it has a response, `core` must begin with that one's address, which
    /// is filled in here. Every type must be one of the kernel's: integers, and no padding.
    pub fn command<Request, Core: Default, Driver: Default>(
        &self,
        command: u32,
        core: Request,
        driver: impl IntoBytes + Immutable,
    ) -> Response<Core, Driver> {
        // SAFETY: these tests send only the kernel's types, and post nothing to memory they name.
        unsafe { uverbs::command(&self.0, command, (core, driver), Default::default()) }
    }

    /// Sends a command that has no response and no part for the driver.
    pub fn tell<Request>(&self, command: u32, core: Request) -> io::Result<()> {
        self.command(command, core, ()).map(|((), ())| ())
    }

    /// Sends a command that has no part for the driver.
    pub fn ask<Request, Core: Default>(&self, command: u32, core: Request) -> io::Result<Core> {
        self.command(command, core, ()).map(|(core, ())| core)
    }

    /// Makes the context.
    pub fn get_context(
        &self,
        context_flags: u32,
    ) -> Response<ib_uverbs_get_context_resp, AllocContextResponse> {
        let request = AllocContextRequest { context_flags, reserved: 0 };
        self.command(IB_USER_VERBS_CMD_GET_CONTEXT, ib_uverbs_get_context::default(), request)
    }

    /// The device's limits.
    pub fn query_device(&self) -> io::Result<ib_uverbs_query_device_resp> {
        self.ask(IB_USER_VERBS_CMD_QUERY_DEVICE, ib_uverbs_query_device::default())
    }

    /// A protection domain's handle.
    pub fn alloc_pd(&self) -> io::Result<u32> {
        let response: Response<ib_uverbs_alloc_pd_resp, AllocPdResponse> =
            self.command(IB_USER_VERBS_CMD_ALLOC_PD, ib_uverbs_alloc_pd::default(), ());
        Ok(response?.0.pd_handle)
    }

    /// The handle of a new XRC domain that has no file.
    pub fn open_xrcd(&self) -> io::Result<u32> {
        let request = ib_uverbs_open_xrcd { fd: u32::MAX, oflags: 0o100, ..Default::default() };
        let response: ib_uverbs_open_xrcd_resp = self.ask(IB_USER_VERBS_CMD_OPEN_XRCD, request)?;
        Ok(response.xrcd_handle)
    }

    /// A CQ of `cqe` entries in `ring`, with whatever `change` does to the command.
    pub fn create_cq(
        &self,
        cqe: u32,
        ring: &Pages,
        change: impl FnOnce(&mut ib_uverbs_create_cq, &mut CreateCqRequest),
    ) -> Response<ib_uverbs_create_cq_resp, CreateCqResponse> {
        let mut core = ib_uverbs_create_cq { cqe, comp_channel: -1, ..Default::default() };
        let mut driver = CreateCqRequest { addr: ring.address(), len: ring.size() };
        change(&mut core, &mut driver);
        self.command(IB_USER_VERBS_CMD_CREATE_CQ, core, driver)
    }
}

/// A context with a PD and a CQ, and one page that serves as every ring: nothing is ever posted.
pub struct Basics {
    pub device: Device,
    pub pd: u32,
    pub cq: u32,
    pub page: Pages,
}

impl Basics {
    /// Makes them.
    pub fn new() -> anyhow::Result<Self> {
        let ((device, _), page) = (Device::with_context()?, Pages::new(1)?);
        let (pd, cq) = (device.alloc_pd()?, device.create_cq(16, &page, |_, _| ())?.0.cq_handle);
        Ok(Self { device, pd, cq, page })
    }

    /// A small RC QP, with whatever `change` does to the command.
    pub fn create_qp(
        &self,
        change: impl FnOnce(&mut ib_uverbs_create_qp, &mut CreateQpRequest),
    ) -> Response<ib_uverbs_create_qp_resp, CreateQpResponse> {
        let mut core = ib_uverbs_create_qp {
            pd_handle: self.pd,
            send_cq_handle: self.cq,
            recv_cq_handle: self.cq,
            max_send_wr: 8,
            max_recv_wr: 6,
            max_send_sge: 2,
            max_recv_sge: 1,
            qp_type: qp_type(IBV_QPT_RC),
            ..Default::default()
        };
        let (sq_addr, sq_len) = (self.page.address(), self.page.size());
        let (rq_addr, rq_len) = (sq_addr, sq_len);
        let mut driver = CreateQpRequest { sq_addr, sq_len, rq_addr, rq_len, ..Default::default() };
        change(&mut core, &mut driver);
        self.device.command(IB_USER_VERBS_CMD_CREATE_QP, core, driver)
    }

    /// The driver's part of a command that creates an SRQ.
    pub fn srq_memory(&self) -> CreateSrqRequest {
        let address = self.page.address();
        CreateSrqRequest { prod_pair_addr: address, srq_addr: address, srq_len: self.page.size() }
    }

    /// An SRQ of 16 requests with 2 SGEs, with whatever `change` does to the command.
    pub fn create_srq(
        &self,
        change: impl FnOnce(&mut ib_uverbs_create_srq, &mut CreateSrqRequest),
    ) -> Response<ib_uverbs_create_srq_resp, CreateSrqResponse> {
        let pd_handle = self.pd;
        let mut core =
            ib_uverbs_create_srq { pd_handle, max_wr: 16, max_sge: 2, ..Default::default() };
        let mut driver = self.srq_memory();
        change(&mut core, &mut driver);
        self.device.command(IB_USER_VERBS_CMD_CREATE_SRQ, core, driver)
    }

    fn xrc_srq(&self, xrcd_handle: u32, cq_handle: u32) -> ib_uverbs_create_xsrq {
        ib_uverbs_create_xsrq {
            srq_type: IBV_SRQT_XRC,
            pd_handle: self.pd,
            max_wr: 16,
            max_sge: 1,
            xrcd_handle,
            cq_handle,
            ..Default::default()
        }
    }

    /// An XRC SRQ.
    pub fn create_xrc_srq(
        &self,
        xrcd: u32,
        cq: u32,
    ) -> Response<ib_uverbs_create_srq_resp, CreateSrqResponse> {
        self.device.command(
            IB_USER_VERBS_CMD_CREATE_XSRQ,
            self.xrc_srq(xrcd, cq),
            self.srq_memory(),
        )
    }

    /// Asks for an XRC SRQ, with the response at an address where nothing is mapped.
    pub fn create_xrc_srq_unanswerably(&self, xrcd: u32) -> io::Result<()> {
        let len = size_of::<(ib_uverbs_create_srq_resp, CreateSrqResponse)>();
        let nowhere = ptr::without_provenance_mut(UNMAPPED.try_into().expect("it is low"));
        let request = (self.xrc_srq(xrcd, self.cq), self.srq_memory());
        let response = ptr::slice_from_raw_parts_mut(nowhere, len);
        // SAFETY: both types are the kernel's, and there is nothing for it to overwrite.
        unsafe { uverbs::send(&self.device.0, IB_USER_VERBS_CMD_CREATE_XSRQ, request, response) }
    }

    /// An SRQ's size and limit.
    pub fn query_srq(&self, srq_handle: u32) -> io::Result<ib_uverbs_query_srq_resp> {
        let request = ib_uverbs_query_srq { srq_handle, ..Default::default() };
        self.device.ask(IB_USER_VERBS_CMD_QUERY_SRQ, request)
    }
}

/// One of `IBV_QPT_*`, as the commands carry it.
pub fn qp_type(kind: ibv_qp_type) -> u8 {
    kind.try_into().expect("QP types are small")
}
