//! `cargo xtask`: everything that a person or CI runs in this repository.

mod apt;
mod archive;
mod conda;
mod demo;
mod generations;
mod kernel;
mod lint;
mod middleware;
mod package;
mod suite;
mod test;
mod workspace;

use anyhow::Result;
use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about)]
enum Task {
    /// Run ib_write_bw on the simulator
    Demo,
    /// Run lint and all tests
    Test(test::Options),
    /// Time our provider beside stock libqedr
    #[command(disable_help_flag = true)]
    Bench {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Write debs, rpms and a source tarball to target/packages
    Package(package::Options),
    /// Apply the patch series to a kernel source, and build qed.ko and qedr.ko
    Kernel(kernel::Options),
    /// Test the real kernel driver, unpatched and patched, in a QEMU guest
    VmTest(kernel::VmTestOptions),
}

fn main() -> Result<()> {
    let task = Task::parse();
    let sh = workspace::shell()?;
    match task {
        Task::Demo => demo::run(&sh),
        Task::Test(options) => test::run(&options),
        Task::Bench { arguments } => {
            Ok(sh.cmd(workspace::build(&sh)?.join("qedr-bench")).args(arguments).quiet().run()?)
        }
        Task::Package(options) => package::run(&sh, &options),
        Task::Kernel(options) => kernel::run(&sh, &options),
        Task::VmTest(options) => kernel::vm_test(&sh, &options),
    }
}
