//! The cases of a check, and which paths they leave out.

use super::route::Route;
use crate::adapter::Protocol;
use crate::output::Bytes;
use serde::Serialize;
use std::fmt::{self, Display};

/// The most scatter/gather entries that the adapter takes in a request.
pub const MAX_PIECES: usize = 4;
/// The requests in a list.
pub const LIST_LENGTH: usize = 16;
/// The longest message. Both sides' buffers fit the usual 8 MiB of locked memory with ease.
pub const MAX_SIZE: usize = 1 << 20;

/// The objects and calls that a run of cases uses.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Group {
    Classic,
    Extended,
    ThreadDomain,
    Srq,
    Xrc,
    XrcExtended,
    Events,
    Errors,
}

impl Group {
    /// Whether it uses `ibv_wr_*` and the extended CQ, for which stock runs its classic calls.
    pub fn is_extended(self) -> bool {
        matches!(self, Self::Extended | Self::ThreadDomain | Self::XrcExtended)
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
            Self::Events => "Completion events",
            Self::Errors => "Errors and flushes",
        })
    }
}

/// What a case asks of the adapter.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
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
#[derive(Debug, Clone, Copy)]
pub struct Case {
    pub group: Group,
    pub operation: Operation,
    pub size: usize,
    pub inline: bool,
    /// The scatter/gather entries of each request.
    pub pieces: usize,
    /// The requests that are posted together.
    pub list: usize,
    /// How often it is all done.
    pub rounds: usize,
}

impl Case {
    /// A single request with one entry, or with none if it is empty.
    pub fn new(group: Group, operation: Operation, size: usize) -> Self {
        Self { group, operation, size, inline: false, pieces: size.min(1), list: 1, rounds: 1 }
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
            (self.list > 1, format!("list of {}", self.list)),
            (self.rounds > 1, format!("{} times", self.rounds)),
        ];
        let parts = parts.into_iter().filter_map(|(applies, part)| applies.then_some(part));
        parts.collect::<Vec<_>>().join(", ")
    }
}

/// What a check runs, in order. The first case is an empty send, which shows whether the two ends
/// reach each other at all.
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
                    plan.add_shapes(Case::new(group, operation, size), route.inline_limit());
                }
            }
            // Enough to wrap every ring and, if thorough, the 16-bit indices in the doorbells.
            let rounds = if is_thorough { 66_000 } else { 640 } / LIST_LENGTH;
            let send = Case::new(group, Operation::Send, 40);
            plan.cases.push(Case { list: LIST_LENGTH, rounds, ..send });
            plan.cases.push(Case::new(group, Operation::SendInv, 40));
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
        if route.protocol == Protocol::Iwarp {
            self.leave_out("Immediate data and atomics", "not part of plain iWARP");
            return operations;
        }
        operations.extend([Operation::SendImm, Operation::WriteImm]);
        if route.has_atomics {
            operations.extend([Operation::CompareSwap, Operation::FetchAdd]);
        } else {
            self.leave_out("Atomics", "the adapter's PCIe slot does not allow them");
        }
        operations
    }

    fn groups(&mut self, route: &Route) -> Vec<Group> {
        let mut groups = vec![Group::Classic, Group::Extended, Group::ThreadDomain];
        if route.has_srq {
            groups.push(Group::Srq);
        } else {
            self.leave_out("Shared receive queues", "the kernel driver has none");
        }
        match route.protocol {
            Protocol::Iwarp => self.leave_out("XRC", "RoCE only"),
            Protocol::Roce if route.has_xrc => groups.extend([Group::Xrc, Group::XrcExtended]),
            Protocol::Roce => self.leave_out("XRC", "the kernel driver does not offer it"),
        }
        groups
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
    let inline = route.inline_limit();
    let legacy = usize::from(route.dpm.legacy_limit.unwrap_or(kernel_abi::LDPM_MAX_SIZE));
    let mut sizes = vec![0, 17, inline, legacy + 1];
    if is_thorough {
        // Around a ring element, a flush of the burst, and a packet.
        let mtu = route.mtu_bytes();
        sizes.extend([1, 8, 16, 63, 64, 65, inline - 1, inline + 1, mtu, mtu + 1]);
        sizes.extend([legacy, 1 << 16, MAX_SIZE]);
    }
    sizes.sort_unstable();
    sizes.dedup();
    sizes
}

fn unreached_forms(route: &Route) -> Vec<String> {
    const NOT_GRANTED: &str = "the kernel does not grant it";
    let enhanced = match route.protocol {
        Protocol::Iwarp => Some("RoCE only"),
        Protocol::Roce if route.dpm.enhanced_limit.is_none() => Some(NOT_GRANTED),
        Protocol::Roce => route.is_loopback().then_some("not used in loopback; name two adapters"),
    };
    let legacy = route.dpm.legacy_limit.is_none().then_some(NOT_GRANTED);
    let forms = [("Enhanced DPM", enhanced), ("Legacy DPM", legacy)];
    forms.into_iter().filter_map(|(form, reason)| Some(format!("{form}: {}", reason?))).collect()
}
