//! The guest's only file system.

use super::{Run, cache};
use anyhow::{Context, Result};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use xshell::cmd;

/// A root directory that is being filled. It starts with busybox and `/init`.
pub struct Initramfs<'a> {
    run: &'a Run<'a>,
    root: PathBuf,
    /// The script that loads Debian's modules.
    loads: String,
}

impl<'a> Initramfs<'a> {
    pub(super) fn new(run: &'a Run<'a>, root: PathBuf) -> Result<Self> {
        let files = Self { run, root, loads: String::new() };
        files.copy(&run.kernel.busybox()?, "/bin/busybox")?;
        files.write("/init", include_str!("init.sh"))?;
        Ok(files)
    }

    /// Makes `text` the guest's executable file `to`.
    pub fn write(&self, to: impl AsRef<Path>, text: impl AsRef<[u8]>) -> Result<()> {
        let to = self.inside(to.as_ref());
        self.run.sh.write_file(&to, text)?;
        Ok(fs::set_permissions(to, fs::Permissions::from_mode(0o755))?)
    }

    /// Copies the host's file `from` to the guest's path `to`.
    pub fn copy(&self, from: &Path, to: impl AsRef<Path>) -> Result<()> {
        self.write(to, self.run.sh.read_binary_file(from)?)
    }

    /// Copies a program or shared library, and the libraries that it is linked to.
    pub fn copy_linked(&self, from: &Path, to: impl AsRef<Path>) -> Result<()> {
        let linked = cmd!(self.run.sh, "ldd {from}").env_remove("LD_LIBRARY_PATH").read()?;
        let libraries = linked.split_whitespace().filter(|word| word.starts_with('/'));
        for library in libraries.map(Path::new).filter(|path| !self.inside(path).exists()) {
            self.copy(library, library)?;
        }
        self.copy(from, to)
    }

    /// Puts a host program, given by its path or its name in `/usr/bin`, on the guest's `PATH`.
    pub fn program(&self, program: impl AsRef<Path>) -> Result<()> {
        let bin = Path::new("/usr/bin");
        let from = bin.join(program);
        self.copy_linked(&from, bin.join(from.file_name().context("a program needs a name")?))
    }

    /// Has Debian's module `name`, and those that it needs, loaded before the guest's setup runs.
    pub fn load(&mut self, name: &str) -> Result<()> {
        let script = self.module(name)?;
        self.loads += &script;
        Ok(())
    }

    /// Adds Debian's module `name` and those that it needs. Returns a script that loads the ones
    /// which are new.
    pub fn module(&self, name: &str) -> Result<String> {
        let name = name.replace('-', "_");
        let path = format!("/modules/{name}.ko");
        if self.inside(Path::new(&path)).exists() {
            return Ok(String::new());
        }
        let module = self.run.kernel.module(self.run.sh, &name)?;
        let needed = cmd!(self.run.sh, "/sbin/modinfo --field depends {module}").read()?;
        let others: Result<String> = needed.split_terminator(',').map(|m| self.module(m)).collect();
        self.copy(&module, &path)?;
        Ok(format!("{}insmod {path}\n", others?))
    }

    /// Adds `setup` as the first step, and writes the archive beside the root directory.
    pub(super) fn pack(&self, setup: &str) -> Result<PathBuf> {
        self.write("/steps/setup", format!("{}{setup}", self.loads))?;

        let files = cache::files(&self.root)?;
        let mut paths: Vec<_> = files.iter().flat_map(|file| file.ancestors()).collect();
        paths.sort();
        paths.dedup();
        let list: String = paths.iter().map(|path| format!("./{}\0", path.display())).collect();
        let (root, archive) = (&self.root, self.root.with_extension("cpio"));
        cmd!(self.run.sh, "cpio --quiet --null -o -H newc -R 0:0 -D {root} -O {archive}")
            .stdin(list)
            .quiet()
            .run()?;
        Ok(archive)
    }

    fn inside(&self, path: &Path) -> PathBuf {
        self.root.join(path.strip_prefix("/").unwrap_or(path))
    }
}
