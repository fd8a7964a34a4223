//! The child process that holds the responder's QPs, and does as the requester orders.

use super::datagrams::Endpoint;
use super::end::End;
use super::plan::{Group, Operation};
use super::relay::IDLE;
use super::route::Terms;
use super::station::Station;
use super::trial::{Outcome, Round};
use super::wire::{Order, Reply, Wire};
use super::worker::server_of;
use crate::library::Provider;
use anyhow::{Context, Result, bail};
use qedr_verbs::{Buffer, FULL_ACCESS, Role};

pub struct Responder {
    end: End,
    provider: Provider,
    /// The round under way, and the region that it may invalidate.
    round: Option<(Round, Option<Buffer>)>,
    station: Option<Station>,
    ud: Option<Endpoint>,
}

impl Responder {
    /// Serves the orders on standard input until there are no more.
    pub fn serve(end: End, provider: Provider) -> Result<()> {
        let mut wire = Wire::inherited()?;
        let mut responder = Self { end, provider, round: None, station: None, ud: None };
        while let Ok((mut id, order)) = wire.receive(IDLE) {
            let reply = responder.obey(&mut wire, &mut id, order);
            wire.send(id, &reply.unwrap_or_else(Reply::from))?;
        }
        Ok(())
    }

    /// `id` ends as that of the order that has yet to get its reply.
    fn obey(&mut self, wire: &mut Wire, id: &mut u64, order: Order) -> Result<Reply> {
        match order {
            Order::Begin(_) => server_of(&self.end, self.provider).map(Reply::Began),
            Order::Open { group, terms, is_sibling } => {
                self.connect(wire, id, group, terms, is_sibling).map(|()| Reply::Done)
            }
            Order::Prepare { case, seed } => {
                let station = self.station.as_ref().context("no QP is open")?;
                let round = Round::new(case, seed)?;
                let is_doomed = case.operation == Operation::SendInv;
                let doomed = is_doomed.then(|| station.pd.buffer(1, FULL_ACCESS)).transpose()?;
                let doomed_key = doomed.as_ref().map_or(0, |region| region.mr().rkey());
                round.prepare_responder(station)?;
                self.round = Some((round.invalidating(doomed_key), doomed));
                Ok(Reply::Prepared { doomed_key })
            }
            Order::Verify => {
                let station = self.station.as_ref().context("no QP is open")?;
                let (round, _doomed) = self.round.take().context("no round is under way")?;
                Ok(match round.judge_responder(station)? {
                    Outcome::Refused(status) => Reply::Refused(status),
                    _ => Reply::Done,
                })
            }
            Order::OpenUd => {
                self.ud = Endpoint::open(&self.end)?;
                Ok(Reply::OpenedUd(self.ud.as_ref().map(Endpoint::qp_num)))
            }
            Order::SendUd(target) => {
                let ud = self.ud.as_mut().context("no UD QP is open")?;
                ud.send(target)?;
                ud.listen().map(Reply::Heard)
            }
            other => bail!("{other:?} is out of turn"),
        }
    }

    /// Answers [`Order::Open`], and carries out the [`Order::Start`] that follows it.
    fn connect(
        &mut self,
        wire: &mut Wire,
        id: &mut u64,
        group: Group,
        terms: Terms,
        is_sibling: bool,
    ) -> Result<()> {
        self.round = None;
        let mut station = match self.station.take().filter(|_| is_sibling) {
            Some(mut station) => station.add_qp().map(|()| station)?,
            None => Station::open(&self.end, terms, group, self.provider, Role::Passive)?,
        };
        station.connect(
            wire,
            |wire, side, address| {
                let (start, srqn) = (side.buffer.remote(0), side.xrc_srq_number()?);
                wire.send(
                    *id,
                    &Reply::Opened { address, buffer: start.addr, rkey: start.rkey, srqn },
                )?;
                let order;
                (*id, order) = wire.receive(IDLE)?;
                let Order::Start(peer) = order else { bail!("{order:?} is out of turn") };
                Ok(peer)
            },
            |_, _| Ok(()),
        )?;
        self.station = Some(station);
        Ok(())
    }
}
