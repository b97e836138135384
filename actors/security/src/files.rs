//! Reading and writing the files that hold keys.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use geminga_protocol::{Error, Result};

const BYTES_MAX: u64 = 16 << 20;

/// Who may read a new file.
#[derive(Clone, Copy, Debug)]
pub enum Readers {
    /// Its owner.
    Owner = 0o600,
    /// Anyone.
    All = 0o644,
}

/// All of a file.
pub fn read(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(BYTES_MAX + 1).read_to_end(&mut bytes)) {
        Ok(size) if size as u64 <= BYTES_MAX => Ok(bytes),
        Ok(_) => Err(Error::invalid(format!("{} is over {BYTES_MAX} bytes: check the name", path.display()))),
        Err(error) => Err(Error::invalid(format!("cannot read {}: {error}", path.display()))),
    }
}

/// Writes files that do not exist yet: all of them, or none.
pub fn create(files: &[(&Path, &[u8], Readers)]) -> Result<()> {
    for (index, (path, bytes, readers)) in files.iter().enumerate() {
        if let Err(error) = write_new(path, bytes, *readers) {
            files[..index].iter().for_each(|(written, ..)| drop(fs::remove_file(written)));
            return Err(unwritable(path, &error));
        }
    }
    Ok(())
}

/// Replaces a secret file in one step, or makes it. It keeps its owner and permissions.
pub fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    let path = &fs::canonicalize(path).unwrap_or_else(|_| path.into());
    let draft = path.with_added_extension(format!("{:08x}", u32::from_be_bytes(crate::random())));
    let replace = || {
        write_new(&draft, bytes, Readers::Owner)?;
        if let Ok(old) = fs::metadata(path) {
            use std::os::unix::fs::MetadataExt;
            std::os::unix::fs::chown(&draft, Some(old.uid()), Some(old.gid()))?;
            fs::set_permissions(&draft, old.permissions())?;
        }
        fs::rename(&draft, path)
    };
    replace().inspect_err(|_| drop(fs::remove_file(&draft))).map_err(|error| unwritable(path, &error))
}

fn write_new(path: &Path, bytes: &[u8], readers: Readers) -> io::Result<()> {
    let mut file = OpenOptions::new().write(true).create_new(true).mode(readers as u32).open(path)?;
    file.write_all(bytes).and_then(|()| file.sync_all()).inspect_err(|_| drop(fs::remove_file(path)))
}

fn unwritable(path: &Path, error: &io::Error) -> Error {
    Error::invalid(match error.kind() {
        ErrorKind::AlreadyExists => {
            format!("{} exists already: remove it, or choose another name", path.display())
        }
        _ => format!("cannot write {}: {error}", path.display()),
    })
}
