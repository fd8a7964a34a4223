//! `cargo xtask`: everything that a person or CI runs in this repository.

mod apt;
mod archive;
mod generations;
mod kernel;
mod package;
mod workspace;

use anyhow::Result;
use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about)]
enum Task {
    /// Test the one built provider under every rdma-core of Debian and conda-forge
    Generations,
    /// Write debs, rpms and a source tarball to target/packages
    Package(package::Options),
    /// Test the packages, the CMake build, the oldest Rust and aarch64
    PackageTest,
    /// Apply the patch series to a kernel source, and build qed.ko and qedr.ko
    Kernel(kernel::Options),
    /// Test the real kernel driver, unpatched and patched, in a QEMU guest
    VmTest(kernel::VmTestOptions),
}

fn main() -> Result<()> {
    let task = Task::parse();
    let sh = workspace::shell()?;
    match task {
        Task::Generations => generations::run(&sh),
        Task::Package(options) => package::run(&sh, &options),
        Task::PackageTest => package::test(&sh),
        Task::Kernel(options) => kernel::run(&sh, &options),
        Task::VmTest(options) => kernel::vm_test(&sh, &options),
    }
}
