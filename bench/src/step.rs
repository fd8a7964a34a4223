//! Runs code one instruction at a time, and tells what the provider's instructions did.

use anyhow::{Result, ensure};
use iced_x86::{Decoder, DecoderOptions, InstructionInfoFactory, Mnemonic, OpAccess, Register};
use std::arch::asm;
use std::collections::HashMap;
use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

/// What an instruction means to the adapter.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    /// An `sfence` or an `mfence`.
    StoreFence,
    LoadFence,
    /// A store to the doorbell region, at this offset.
    Doorbell(u64),
    /// A store to other memory, the stack aside.
    Store,
    None,
}

/// An instruction that ran outside the benchmark's own code.
#[derive(Debug, Clone, Copy)]
pub struct Executed {
    pub effect: Effect,
    /// Its address in its library's file, as a disassembler shows it.
    pub address: u64,
    /// Whether the benchmark ran just before it, so that it starts a verb.
    pub is_entry: bool,
}

/// RAX to R15 in the encoding's order, and then RIP.
type Registers = [u64; 17];

static LOG: AtomicPtr<Vec<Registers>> = AtomicPtr::new(std::ptr::null_mut());
const MOST_STEPS: usize = 2_000_000;

extern "C" fn on_trap(_: c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
    use libc::*;
    const ORDER: [c_int; 17] = [
        REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI, REG_R8, REG_R9,
        REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15, REG_RIP,
    ];
    const SYSCALL: [u8; 2] = [0x0f, 0x05];
    // SAFETY: the kernel passes a context, whose RIP is at code. Only this thread touches the log.
    #[expect(clippy::cast_sign_loss, reason = "indices and register contents")]
    unsafe {
        let (saved, log) =
            (&mut (*context.cast::<ucontext_t>()).uc_mcontext.gregs, &mut *LOG.load(Relaxed));
        // The simulator blocks signals around each kernel command, and a blocked trap is fatal.
        let (rax, rip) = (REG_RAX as usize, REG_RIP as usize);
        if saved[rax] == SYS_rt_sigprocmask && *(saved[rip] as *const [u8; 2]) == SYSCALL {
            (saved[rax], saved[rip]) = (0, saved[rip] + 2);
        }
        if log.len() < log.capacity() {
            log.push(ORDER.map(|register| saved[register as usize] as u64));
        }
    }
}

/// Runs `work` on this thread with the trap flag set.
pub fn trace(doorbells: &Range<u64>, work: impl FnOnce()) -> Result<Vec<Executed>> {
    let mut log = Vec::with_capacity(MOST_STEPS);
    LOG.store(&raw mut log, Relaxed);
    // SAFETY: the handler only fills the log, and the flag is clear again before that is read.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (on_trap as *const () as usize, libc::SA_SIGINFO);
        libc::sigaction(libc::SIGTRAP, &action, std::ptr::null_mut());
        asm!("pushfq", "or qword ptr [rsp], 0x100", "popfq");
        work();
        asm!("pushfq", "and qword ptr [rsp], ~0x100", "popfq");
    }
    ensure!(log.len() < log.capacity(), "over {MOST_STEPS} instructions to trace");

    let own = library_base(on_trap as *const () as u64);
    let mut bases = HashMap::new();
    let mut factory = InstructionInfoFactory::new();
    let (mut executed, mut is_entry) = (Vec::new(), true);
    for registers in &log {
        let rip = registers[16];
        let base = *bases.entry(rip).or_insert_with(|| library_base(rip));
        if base != own {
            let effect = effect(registers, doorbells, &mut factory);
            executed.push(Executed { effect, address: rip - base, is_entry });
        }
        is_entry = base == own;
    }
    Ok(executed)
}

fn library_base(address: u64) -> u64 {
    // SAFETY: all zeros are a valid answer, and any address may be asked about.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(address as *const c_void, &mut info);
        info.dli_fbase as u64
    }
}

fn effect(
    registers: &Registers,
    doorbells: &Range<u64>,
    factory: &mut InstructionInfoFactory,
) -> Effect {
    let rip = registers[16];
    // SAFETY: the CPU ran an instruction there, and a library's code is never its last page.
    let code = unsafe { std::slice::from_raw_parts(rip as *const u8, 15) };
    let instruction = Decoder::with_ip(64, code, rip, DecoderOptions::NONE).decode();
    match instruction.mnemonic() {
        Mnemonic::Sfence | Mnemonic::Mfence => return Effect::StoreFence,
        Mnemonic::Lfence => return Effect::LoadFence,
        _ => {}
    }
    let value = |register: Register, _, _| {
        Some(if register.is_gpr() { registers[register.full_register().number()] } else { 0 })
    };
    let stack = registers[Register::RSP.number()] - 256..registers[Register::RSP.number()] + 65536;
    let written = factory.info(&instruction).used_memory().iter().find_map(|memory| {
        let reads =
            matches!(memory.access(), OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess);
        memory.virtual_address(0, value).filter(|_| !reads)
    });
    match written {
        Some(address) if doorbells.contains(&address) => {
            Effect::Doorbell(address - doorbells.start)
        }
        Some(address) if !stack.contains(&address) => Effect::Store,
        _ => Effect::None,
    }
}
