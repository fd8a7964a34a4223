//! Finds the width and the value of the store that faulted, and steps over it.
//!
//! The fault itself gives the address. Only plain stores of a general register or a constant are
//! known, because a provider must use no others on a doorbell.

/// A decoded store.
#[derive(Debug, PartialEq, Eq)]
struct Decoded {
    /// Of the instruction, in bytes.
    length: u8,
    /// Of the store, in bytes.
    width: u8,
    source: Source,
}

#[derive(Debug, PartialEq, Eq)]
enum Source {
    /// By its number in the instruction set.
    Register(u8),
    Constant(u64),
}

/// Decodes `mov` and `movnti`, reading no byte past the instruction's end.
#[cfg(any(test, target_arch = "x86_64"))]
fn x86_64(byte: impl Fn(u8) -> u8) -> Option<Decoded> {
    let mut length = 0;
    let mut next = || {
        length += 1;
        byte(length - 1)
    };
    let mut opcode = next();
    let mut width = 4;
    // Besides the operand size, assemblers add segment prefixes as padding.
    while let 0x66 | 0x2e | 0x3e = opcode {
        width = if opcode == 0x66 { 2 } else { width };
        opcode = next();
    }
    let mut rex = 0;
    if opcode & 0xf0 == 0x40 {
        (rex, opcode) = (opcode, next());
    }
    width = match opcode {
        0x88 | 0xc6 => 1,
        0x0f if next() != 0xc3 => return None,
        0x89 | 0xc7 | 0x0f if rex & 8 != 0 => 8,
        0x89 | 0xc7 | 0x0f => width,
        _ => return None,
    };
    let modrm = next();
    let base = if modrm & 7 == 4 { next() & 7 } else { modrm & 7 };
    let displacement = match (modrm >> 6, base) {
        (0, 5) | (2, _) => 4,
        (1, _) => 1,
        _ => 0,
    };
    for _ in 0..displacement {
        next();
    }
    let source = if matches!(opcode, 0xc6 | 0xc7) {
        let mut constant = [0; 8];
        constant[..width.min(4).into()].fill_with(&mut next);
        if constant[3] >= 0x80 {
            constant[4..].fill(0xff);
        }
        Source::Constant(u64::from_le_bytes(constant))
    } else {
        Source::Register(modrm >> 3 & 7 | (rex & 4) << 1)
    };
    Some(Decoded { length, width, source })
}

/// Decodes `str` and `stur` with a constant or a register offset.
#[cfg(any(test, target_arch = "aarch64"))]
fn aarch64(instruction: u32) -> Option<Decoded> {
    let scaled = instruction & 0x3fc0_0000 == 0x3900_0000;
    let unscaled_or_register = matches!(instruction & 0x3fe0_0c00, 0x3800_0000 | 0x3820_0800);
    let source = match instruction.to_le_bytes()[0] & 31 {
        31 => Source::Constant(0),
        register => Source::Register(register),
    };
    let width = 1 << (instruction >> 30);
    (scaled || unscaled_or_register).then_some(Decoded { length: 4, width, source })
}

impl Decoded {
    fn width_and_value(&self, register: impl Fn(usize) -> u64) -> (u8, u64) {
        let value = match self.source {
            Source::Register(number) => register(number.into()),
            Source::Constant(value) => value,
        };
        (self.width, value & u64::MAX >> (64 - 8 * self.width))
    }
}

/// Moves a faulted thread past its store, and returns the store's width and value. The error is
/// the address of an instruction that is not known.
#[cfg(target_arch = "x86_64")]
#[allow(clippy::cast_sign_loss, reason = "registers are bits")]
pub unsafe fn skip_store(thread: &mut libc::mcontext_t) -> Result<(u8, u64), u64> {
    use libc::{REG_RAX, REG_RBP, REG_RBX, REG_RCX, REG_RDI, REG_RDX, REG_RIP, REG_RSI, REG_RSP};
    const FIRST_EIGHT: [libc::c_int; 8] =
        [REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI];
    let address = thread.gregs[REG_RIP as usize] as u64;
    // SAFETY: the processor has just fetched these bytes.
    let store = x86_64(|index| unsafe { *(address as *const u8).add(index.into()) });
    let store = store.ok_or(address)?;
    thread.gregs[REG_RIP as usize] += i64::from(store.length);
    // The saved registers begin with r8 to r15.
    let place =
        |number: usize| FIRST_EIGHT.get(number).map_or_else(|| number - 8, |&at| at as usize);
    Ok(store.width_and_value(|number| thread.gregs[place(number)] as u64))
}

/// Moves a faulted thread past its store, and returns the store's width and value. The error is
/// the address of an instruction that is not known.
#[cfg(target_arch = "aarch64")]
pub unsafe fn skip_store(thread: &mut libc::mcontext_t) -> Result<(u8, u64), u64> {
    // SAFETY: the processor has just fetched this word.
    let store = aarch64(unsafe { *(thread.pc as *const u32) }).ok_or(thread.pc)?;
    thread.pc += u64::from(store.length);
    Ok(store.width_and_value(|number| thread.regs[number]))
}

#[cfg(test)]
mod tests {
    use super::Source::{Constant, Register};
    use super::*;

    #[test]
    fn x86_64_stores_in_each_addressing_form() {
        let stores: [(&[u8], u8, Source); 10] = [
            (&[0x89, 0x01], 4, Register(0)),                 // mov [rcx], eax
            (&[0x48, 0x89, 0x30], 8, Register(6)),           // mov [rax], rsi
            (&[0x4c, 0x89, 0x64, 0xc8, 8], 8, Register(12)), // mov [rax+rcx*8+8], r12
            (&[0x41, 0x89, 0x55, 0], 4, Register(2)),        // mov [r13], edx
            (&[0x89, 0x98, 0x10, 2, 0, 0], 4, Register(3)),  // mov [rax+0x210], ebx
            (&[0x89, 4, 0x8d, 0, 1, 0, 0], 4, Register(0)),  // mov [rcx*4+0x100], eax
            (&[0x66, 0x89, 0x08], 2, Register(1)),           // mov [rax], cx
            (&[0x48, 0x0f, 0xc3, 0x07], 8, Register(0)),     // movnti [rdi], rax
            (&[0xc7, 0, 1, 2, 0, 0], 4, Constant(0x201)),    // mov dword [rax], 0x201
            (&[0x48, 0xc7, 0, 0, 0, 0, 0x80], 8, Constant(!0x7fff_ffff)),
        ];
        for (bytes, width, source) in stores {
            let expected = Decoded { length: bytes.len().try_into().unwrap(), width, source };
            assert_eq!(x86_64(|index| bytes[usize::from(index)]), Some(expected), "{bytes:x?}");
        }
    }

    #[test]
    fn x86_64_vector_string_and_arithmetic_writes_are_refused() {
        for bytes in [&[0x0f, 0x11, 0][..], &[0xf3, 0xa4], &[0x48, 0x01, 0]] {
            assert_eq!(x86_64(|index| bytes[usize::from(index)]), None, "{bytes:x?}");
        }
    }

    #[test]
    fn aarch64_stores() {
        let store = |width, source| Some(Decoded { length: 4, width, source });
        assert_eq!(aarch64(0xb900_0001), store(4, Register(1))); // str w1, [x0]
        assert_eq!(aarch64(0xf822_6803), store(8, Register(3))); // str x3, [x0, x2]
        assert_eq!(aarch64(0xf81f_801f), store(8, Constant(0))); // stur xzr, [x0, #-8]
        assert_eq!(aarch64(0xa900_0801), None); // stp x1, x2, [x0]
    }

    #[test]
    fn a_narrow_store_takes_the_low_bytes() {
        let store = Decoded { length: 2, width: 4, source: Register(1) };
        assert_eq!(store.width_and_value(|_| 0x1111_2222_3333_4444), (4, 0x3333_4444));
    }
}
