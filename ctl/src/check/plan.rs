//! The cases of a check, and which paths they leave out.

use super::message::stride;
use super::route::{Route, inline_limit, mtu_bytes};
use crate::adapter::Protocol;
use crate::output::Bytes;
use serde::{Deserialize, Serialize};
use std::fmt::{self, Display};

/// The most scatter/gather entries that the adapter takes in a request.
pub const MAX_PIECES: usize = 4;
/// The requests in a list.
pub const LIST_LENGTH: usize = 16;
/// The longest message. Both sides' buffers fit the usual 8 MiB of locked memory with ease.
const MAX_SIZE: usize = 1 << 20;
/// Room for the longest message and the margins around it.
pub const BUFFER_SIZE: usize = MAX_SIZE + 4096;
/// Where a buffer's last word is, which no case uses.
pub const SCRATCH: usize = BUFFER_SIZE - 8;
/// The requests in a list on a deep queue.
const DEEP_LIST_LENGTH: usize = 512;

/// The objects and calls that a run of cases uses.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Group {
    Classic,
    Extended,
    ThreadDomain,
    Srq,
    Xrc,
    XrcExtended,
    /// Queues deep enough that qedr-rs gives them smaller rings than stock does.
    Deep,
    DeepExtended,
    /// Each case has a QP of its own in one context, so that they burst through several windows.
    SeveralQps,
    Events,
    Errors,
}

impl Group {
    /// Whether it uses `ibv_wr_*` and the extended CQ, for which stock runs its classic calls.
    pub fn is_extended(self) -> bool {
        matches!(self, Self::Extended | Self::ThreadDomain | Self::XrcExtended | Self::DeepExtended)
    }

    /// Whether its queues are deep, and made for requests of one entry and no inline data.
    pub fn is_deep(self) -> bool {
        matches!(self, Self::Deep | Self::DeepExtended)
    }

    /// The depth of its queues.
    pub fn depth(self) -> usize {
        2 * if self.is_deep() { DEEP_LIST_LENGTH } else { LIST_LENGTH }
    }

    /// Whether its QPs are XRC rather than RC.
    pub fn is_xrc(self) -> bool {
        matches!(self, Self::Xrc | Self::XrcExtended)
    }
}

impl Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Classic => "ibv_post_send",
            Self::Extended => "ibv_wr_* and extended CQ",
            Self::ThreadDomain => "Parent and thread domain",
            Self::Srq => "Shared receive queue",
            Self::Xrc => "XRC",
            Self::XrcExtended => "XRC with ibv_wr_*",
            Self::Deep => "Deep queues",
            Self::DeepExtended => "Deep queues with ibv_wr_*",
            Self::SeveralQps => "Several QPs in one context",
            Self::Events => "Completion events",
            Self::Errors => "Errors and flushes",
        })
    }
}

/// What a case asks of the adapter.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Operation {
    Send,
    SendImm,
    SendInv,
    Write,
    WriteImm,
    Read,
    CompareSwap,
    FetchAdd,
    /// A read under a wrong key, which must fail and flush what follows it.
    BadRead,
}

impl Operation {
    /// Whether it uses up a receive.
    pub fn is_received(self) -> bool {
        self.is_send() || self == Self::WriteImm
    }

    /// Whether its data goes where a receive says.
    pub fn is_send(self) -> bool {
        matches!(self, Self::Send | Self::SendImm | Self::SendInv)
    }

    /// Whether it works on one aligned word.
    pub fn is_atomic(self) -> bool {
        matches!(self, Self::CompareSwap | Self::FetchAdd)
    }

    /// Whether data comes back to the requester.
    pub fn fetches(self) -> bool {
        self.is_atomic() || matches!(self, Self::Read | Self::BadRead)
    }
}

impl Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Send => "send",
            Self::SendImm => "send with immediate",
            Self::SendInv => "send with invalidate",
            Self::Write => "write",
            Self::WriteImm => "write with immediate",
            Self::Read => "read",
            Self::CompareSwap => "compare and swap",
            Self::FetchAdd => "fetch and add",
            Self::BadRead => "read under a wrong key",
        })
    }
}

/// How a request reaches the adapter.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Form {
    EnhancedDpm,
    LegacyDpm,
    Doorbell,
}

/// One kind of request, posted to an idle queue.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Case {
    pub group: Group,
    pub operation: Operation,
    pub size: usize,
    pub inline: bool,
    /// The scatter/gather entries of each request.
    pub pieces: usize,
    /// The requests that are posted together.
    pub list: usize,
    /// Whether they are posted each by a call of its own, so that all but the first find it busy.
    pub one_by_one: bool,
    /// How often it is all done.
    pub rounds: usize,
}

impl Case {
    /// A single request with one entry, or with none if it is empty.
    pub fn new(group: Group, operation: Operation, size: usize) -> Self {
        Self {
            group,
            operation,
            size,
            inline: false,
            pieces: size.min(1),
            list: 1,
            one_by_one: false,
            rounds: 1,
        }
    }

    /// The one that shows whether two ends reach each other at all.
    pub fn smallest() -> Self {
        Self::new(Group::Classic, Operation::Send, 1)
    }

    /// Whether it fits a station. One from another host may be anything.
    pub fn is_possible(&self) -> bool {
        self.size <= MAX_SIZE
            && (self.size.min(1)..=self.size.min(MAX_PIECES)).contains(&self.pieces)
            && (1..=DEEP_LIST_LENGTH).contains(&self.list)
            && self.list * stride(self) <= SCRATCH
            && (!self.operation.is_atomic() || (self.size, self.pieces) == (8, 1))
    }

    /// Whether every working adapter gets it right. For the others the drivers' sources leave open
    /// what firmware does, so that it is enough for them to end as they do with stock.
    pub fn is_certain(&self) -> bool {
        let is_plain =
            matches!(self.operation, Operation::Send | Operation::Write | Operation::Read);
        is_plain && self.size > 0 && !self.group.is_xrc()
    }

    /// The form that the provider's rules give it on `route`.
    pub fn form(&self, route: &Route) -> Form {
        let fits = |limit: Option<u16>| {
            self.list == 1 && limit.is_some_and(|limit| self.size <= limit.into())
        };
        let can_enhance = !route.is_loopback() && !self.group.is_xrc();
        match self.inline {
            true if can_enhance && fits(route.dpm.enhanced_limit) => Form::EnhancedDpm,
            false if fits(route.dpm.legacy_limit) => Form::LegacyDpm,
            _ => Form::Doorbell,
        }
    }

    /// The request in words, without its group.
    pub fn describe(&self) -> String {
        let parts = [
            (true, format!("{} of {}", self.operation, Bytes(self.size as u64))),
            (self.inline, "inline".to_owned()),
            (self.pieces > 1, format!("in {} pieces", self.pieces)),
            (self.list > 1 && !self.one_by_one, format!("list of {}", self.list)),
            (self.one_by_one, format!("{} in a row", self.list)),
            (self.rounds > 1, format!("{} times", self.rounds)),
        ];
        let parts = parts.into_iter().filter_map(|(applies, part)| applies.then_some(part));
        parts.collect::<Vec<_>>().join(", ")
    }
}

/// What a check runs, in order.
pub struct Plan {
    pub cases: Vec<Case>,
    /// The paths that the route does not have, each with the reason.
    pub unreached: Vec<String>,
}

impl Plan {
    /// Everything that `route` allows.
    pub fn new(route: &Route, quick: bool) -> Self {
        let mut plan = Self { cases: Vec::new(), unreached: unreached_forms(route) };
        let operations = plan.operations(route);
        for group in plan.groups(route) {
            let is_thorough = !quick && matches!(group, Group::Classic | Group::Extended);
            let sizes = sizes(route, is_thorough);
            for &operation in &operations {
                let sizes = if operation.is_atomic() { &[8] } else { sizes.as_slice() };
                for &size in sizes {
                    plan.add_shapes(
                        Case::new(group, operation, size),
                        inline_limit(route.protocol()),
                    );
                }
            }
            // Enough to wrap every ring.
            plan.add_streams(group, LIST_LENGTH, 40);
            plan.cases.push(Case::new(group, Operation::SendInv, 40));
        }
        for group in [Group::Deep, Group::DeepExtended] {
            // Unless it is quick, enough to wrap the 16-bit indices in the doorbells.
            plan.add_streams(group, DEEP_LIST_LENGTH, if quick { 3 } else { 129 });
        }
        for inline in [true, false].repeat(3) {
            plan.cases.push(Case { inline, ..Case::new(Group::SeveralQps, Operation::Write, 40) });
        }
        for inline in [false, true] {
            let send = Case::new(Group::Events, Operation::Send, 40);
            plan.cases.push(Case { inline, rounds: 4, ..send });
        }
        plan.cases.push(Case { list: 3, ..Case::new(Group::Errors, Operation::BadRead, 40) });
        if quick {
            plan.leave_out("Most sizes, and the wrap of the queues' indices", "--quick");
        }
        plan
    }

    fn leave_out(&mut self, path: &str, reason: &str) {
        self.unreached.push(format!("{path}: {reason}"));
    }

    fn operations(&mut self, route: &Route) -> Vec<Operation> {
        let mut operations = vec![Operation::Send, Operation::Write, Operation::Read];
        if route.protocol() == Protocol::Iwarp {
            self.leave_out("Immediate data and atomics", "the adapter's iWARP has neither");
            return operations;
        }
        operations.extend([Operation::SendImm, Operation::WriteImm]);
        if route.both(|end| end.has_atomics) {
            operations.extend([Operation::CompareSwap, Operation::FetchAdd]);
        } else {
            self.leave_out("Atomics", "the adapter's PCIe slot does not allow them");
        }
        operations
    }

    fn groups(&mut self, route: &Route) -> Vec<Group> {
        let mut groups = vec![Group::Classic, Group::Extended, Group::ThreadDomain];
        if route.both(|end| end.has_srq) {
            groups.push(Group::Srq);
        } else {
            self.leave_out("Shared receive queues", "the kernel driver has none");
        }
        match route.protocol() {
            Protocol::Iwarp => self.leave_out("XRC", "RoCE only"),
            Protocol::Roce if route.both(|end| end.has_xrc) => {
                groups.extend([Group::Xrc, Group::XrcExtended])
            }
            Protocol::Roce => self.leave_out("XRC", "the kernel driver does not offer it"),
        }
        groups
    }

    /// Adds `rounds` lists of sends, and then sends and writes in a row on a busy queue.
    fn add_streams(&mut self, group: Group, list: usize, rounds: usize) {
        let stream = |operation| Case { list, ..Case::new(group, operation, 40) };
        self.cases.push(Case { rounds, ..stream(Operation::Send) });
        for operation in [Operation::Send, Operation::Write] {
            self.cases.push(Case { one_by_one: true, ..stream(operation) });
        }
    }

    /// Adds `case` inline and not, whole and in pieces, alone and in a list.
    fn add_shapes(&mut self, case: Case, inline_limit: usize) {
        let can_inline = !case.operation.fetches() && case.size <= inline_limit;
        let can_split = !case.operation.is_atomic() && case.size > 1;
        for inline in [false].into_iter().chain(can_inline.then_some(true)) {
            self.cases.push(Case { inline, ..case });
            // Over the sizes, every count of pieces comes up.
            let pieces = (MAX_PIECES - case.size % 3).min(case.size);
            let split =
                Case { inline, pieces: if can_split { pieces } else { case.pieces }, ..case };
            self.cases.extend(can_split.then_some(split));
            let fits = case.size * LIST_LENGTH < MAX_SIZE / 2;
            self.cases.extend(fits.then_some(Case { list: LIST_LENGTH, ..split }));
        }
    }
}

/// Sizes on both sides of each point where a request is handled differently.
fn sizes(route: &Route, is_thorough: bool) -> Vec<usize> {
    let inline = inline_limit(route.protocol());
    let legacy = usize::from(route.dpm.legacy_limit.unwrap_or(kernel_abi::LDPM_MAX_SIZE));
    let mut sizes = vec![0, 17, inline, legacy + 1];
    if is_thorough {
        // Around a ring element, a flush of the burst, and a packet.
        let mtu = mtu_bytes(route.terms.mtu);
        sizes.extend([1, 8, 16, 63, 64, 65, inline - 1, inline + 1, mtu, mtu + 1]);
        sizes.extend([legacy, 1 << 16, MAX_SIZE]);
    }
    sizes.sort_unstable();
    sizes.dedup();
    sizes
}

fn unreached_forms(route: &Route) -> Vec<String> {
    const NOT_GRANTED: &str = "the kernel does not grant it";
    let enhanced = match route.protocol() {
        Protocol::Iwarp => Some("RoCE only"),
        Protocol::Roce if route.dpm.enhanced_limit.is_none() => Some(NOT_GRANTED),
        Protocol::Roce => route.is_loopback().then_some("not used in loopback; name two adapters"),
    };
    let legacy = route.dpm.legacy_limit.is_none().then_some(NOT_GRANTED);
    let forms = [("Enhanced DPM", enhanced), ("Legacy DPM", legacy)];
    forms.into_iter().filter_map(|(form, reason)| Some(format!("{form}: {}", reason?))).collect()
}
