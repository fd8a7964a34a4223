//! What the QPs on one device share.

use std::net::IpAddr;

use super::{Setup, Transport};
use crate::{
    AnyCq, Buffer, Channel, Context, FULL_ACCESS, Interface, Pd, QpSpec, Result, Srq, Xrcd,
};

/// A device's one port, and the address to use on it.
#[derive(Clone, Debug)]
pub struct Port {
    /// The device's name.
    pub device: String,
    /// On RoCE, the GID.
    pub gid_index: u8,
    /// On iWARP, where it is required, an address of the device's network interface.
    pub ip: Option<IpAddr>,
}

/// An open device with everything that its QPs share.
#[derive(Clone, Debug)]
pub struct Node {
    /// What it was made from.
    pub setup: Setup,
    /// Where it is.
    pub port: Port,
    /// The device.
    pub context: Context,
    /// The domain of everything here.
    pub pd: Pd,
    /// The channel of both CQs.
    pub channel: Channel,
    /// Where sends complete.
    pub send_cq: AnyCq,
    /// Where receives complete.
    pub recv_cq: AnyCq,
    /// On XRC, the domain.
    pub xrcd: Option<Xrcd>,
    /// Unless the transport is plain RC, the SRQ.
    pub srq: Option<Srq>,
    /// Zeroed memory with every access right.
    pub buffer: Buffer,
    /// On the extended interface, the operations that its QPs are made with.
    pub send_ops: Option<u32>,
}

impl Node {
    /// Opens the device.
    pub fn new(port: Port, setup: &Setup) -> Result<Self> {
        let context = Context::open(&port.device)?;
        let cq = |channel: &Channel| setup.create_cq(&context, channel);
        Self::assemble(port, setup, &context, &context.alloc_pd()?, cq)
    }

    /// Opens the device, and puts every QP and CQ in a thread domain, where they take no lock.
    ///
    /// # Safety
    /// Only one thread at a time may use the node and its QPs.
    pub unsafe fn single_threaded(port: Port, setup: &Setup) -> Result<Self> {
        let context = Context::open(&port.device)?;
        // SAFETY: the caller keeps the domain to one thread.
        let pd = context.alloc_pd()?.parent_domain(Some(&unsafe { context.alloc_td() }?))?;
        // SAFETY: the caller keeps the CQs to one thread.
        let cq = |channel: &Channel| unsafe {
            AnyCq::single_threaded(&context, &pd, setup.cq_entries, Some(channel))
        };
        Self::assemble(port, setup, &context, &pd, cq)
    }

    fn assemble(
        port: Port,
        setup: &Setup,
        context: &Context,
        pd: &Pd,
        cq: impl Fn(&Channel) -> Result<AnyCq>,
    ) -> Result<Self> {
        let channel = context.create_channel()?;
        let send_cq = cq(&channel)?;
        let recv_cq = if setup.one_cq { send_cq.clone() } else { cq(&channel)? };
        let is_xrc = setup.transport == Transport::Xrc;
        let xrcd = is_xrc.then(|| context.open_xrcd(None)).transpose()?;
        let is_extended = setup.interface == Interface::Extended;
        Ok(Self {
            srq: setup.create_srq(pd, xrcd.as_ref(), &recv_cq)?,
            buffer: pd.buffer(setup.buffer, FULL_ACCESS)?,
            send_ops: is_extended.then(|| context.send_ops()).transpose()?,
            setup: *setup,
            context: context.clone(),
            pd: pd.clone(),
            port,
            channel,
            send_cq,
            recv_cq,
            xrcd,
        })
    }

    /// What its QPs are made from; on XRC, those that send.
    pub fn spec(&self) -> QpSpec<'_> {
        let Setup { cap, signal_all, .. } = self.setup;
        let spec = match self.xrcd {
            Some(_) => QpSpec::xrc_send(&self.pd, &self.send_cq, cap),
            None => QpSpec {
                recv_cq: Some(&self.recv_cq),
                srq: self.srq.as_ref(),
                ..QpSpec::rc(&self.pd, &self.send_cq, cap)
            },
        };
        QpSpec { signal_all, send_ops: self.send_ops, ..spec }
    }

    /// What the QP of a pair's second side is made from; on XRC, one that receives.
    pub fn peer_spec(&self) -> QpSpec<'_> {
        self.xrcd.as_ref().map_or(self.spec(), QpSpec::xrc_recv)
    }

    /// On XRC, the number by which a peer addresses its SRQ.
    pub fn xrc_srq_number(&self) -> Result<Option<u32>> {
        self.xrcd.as_ref().and(self.srq.as_ref()).map(Srq::number).transpose()
    }
}
