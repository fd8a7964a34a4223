//! `cargo xtask kernel`: the patched qed.ko and qedr.ko, for a user's kernel.

use super::tree::{self, Tree};
use super::{cache, kbuild, series};
use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf, absolute};
use xshell::Shell;

/// Each module's directory, name, and option in the kernel's configuration.
const MODULES: [(&str, &str, &str); 2] =
    [(tree::QED, "qed.ko", "CONFIG_QED"), (tree::QEDR, "qedr.ko", "CONFIG_INFINIBAND_QEDR")];

#[derive(clap::Args)]
pub struct Options {
    /// The kernel's source: a directory, or a tarball such as /usr/src/linux-source-6.12.tar.xz
    #[arg(long, value_name = "PATH")]
    source: PathBuf,
    /// The same kernel's headers, such as /lib/modules/RELEASE/build
    #[arg(long, value_name = "DIR")]
    headers: PathBuf,
    /// Where to put the modules [default: target/modules]
    #[arg(long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Once the modules are built, patch the source directory itself and not just a copy
    #[arg(long)]
    in_place: bool,
}

pub fn run(sh: &Shell, options: &Options) -> Result<()> {
    let (source, headers) = (existing(&options.source)?, existing(&options.headers)?);
    let output = match &options.output {
        Some(dir) => absolute(dir)?,
        None => crate::workspace::target().join("modules"),
    };
    ensure!(
        source.is_dir() || !options.in_place,
        "--in-place needs a directory, and {} is not one",
        source.display()
    );
    let config = read_config(sh, &headers)?;

    let series = series::read()?;
    let tree = Tree::new(sh, "user", (&source, version(&config)?), series)?;
    eprintln!("All {} patches apply. Building, which takes about a minute", tree.patches.len());
    let symbols = sh.read_file(headers.join("Module.symvers"))?;
    let inputs = (cache::contents(&tree.root)?, &headers, config, symbols);
    let built = cache::directory("user/build", inputs, |dir| {
        kbuild::both_drivers(sh, sh.cmd("make"), &headers, &tree, dir)
    })?;
    check_exports(sh, &built, &headers)?;

    sh.create_dir(&output)?;
    for (dir, module, _) in MODULES {
        sh.copy_file(built.join(dir).join(module), &output)?;
        println!("{}", output.join(module).display());
    }
    if options.in_place {
        write_back(sh, &tree, &source)?;
    }
    Ok(())
}

fn existing(path: &Path) -> Result<PathBuf> {
    path.canonicalize().with_context(|| format!("can't open {}", path.display()))
}

/// The kernel's configuration, which must have both drivers as modules.
fn read_config(sh: &Shell, headers: &Path) -> Result<String> {
    let config = sh
        .read_file(headers.join(".config"))
        .with_context(|| format!("{} does not hold a kernel's headers", headers.display()))?;
    for (_, module, option) in MODULES {
        ensure!(
            config.lines().any(|line| line == format!("{option}=m")),
            "the kernel of {} has no {module} to replace: it lacks {option}=m",
            headers.display()
        );
    }
    Ok(config)
}

/// The kernel's version, from the comment at the top of its configuration.
fn version(config: &str) -> Result<series::Version> {
    let title = config.lines().find_map(|line| line.strip_suffix(" Kernel Configuration"));
    series::version(title.and_then(|title| title.rsplit(' ').next()).unwrap_or("the configuration"))
}

/// Refuses a qed.ko that the kernel's other drivers, such as qede for Ethernet, could not load on.
fn check_exports(sh: &Shell, built: &Path, headers: &Path) -> Result<()> {
    let expected = kbuild::qed_exports(sh, headers)?;
    for export in kbuild::qed_exports(sh, built)? {
        // Only qedr uses these, and it was built here too.
        let (symbol, _) = &export;
        ensure!(
            ["qed_get_rdma_ops", "qed_rdma_read_counters"].contains(&symbol.as_str())
                || expected.contains(&export),
            "the source is not that of the kernel in {}: the version of {symbol} differs",
            headers.display()
        );
    }
    Ok(())
}

/// Writes the files that the patches changed, and no others, to `source`.
fn write_back(sh: &Shell, tree: &Tree, source: &Path) -> Result<()> {
    for file in cache::files(&tree.root)? {
        let patched = sh.read_binary_file(tree.root.join(&file))?;
        if sh.read_binary_file(source.join(&file)).ok().as_ref() != Some(&patched) {
            sh.write_file(source.join(&file), patched)?;
            eprintln!("Patched {}", source.join(file).display());
        }
    }
    Ok(())
}
