//! git's protocol for a long-running filter process: pkt-lines on stdin and stdout. See
//! gitattributes(5).

use std::io::{self, BufRead, BufWriter, Write};

use crate::error::Result;
use crate::path::GitPath;

const MAX_PAYLOAD: usize = 65516;

/// The packets up to the next flush.
fn read_packets(input: &mut impl BufRead) -> io::Result<Vec<Vec<u8>>> {
    let mut packets = Vec::new();
    loop {
        let mut digits = [0; 4];
        input.read_exact(&mut digits)?;
        let length = usize::from_str_radix(&String::from_utf8_lossy(&digits), 16)
            .map_err(io::Error::other)?;
        let Some(length) = length.checked_sub(digits.len()) else { return Ok(packets) };
        let mut packet = vec![0; length];
        input.read_exact(&mut packet)?;
        packets.push(packet);
    }
}

fn write_packets(
    output: &mut impl Write,
    packets: impl IntoIterator<Item = impl AsRef<[u8]>>,
) -> io::Result<()> {
    for packet in packets {
        write!(output, "{:04x}", packet.as_ref().len() + 4)?;
        output.write_all(packet.as_ref())?;
    }
    output.write_all(b"0000").and_then(|()| output.flush())
}

/// Serves git until it closes stdin. `filter` gets whether the command is `clean` (and not
/// `smudge`), the file's path and its content.
pub(super) fn serve(
    mut filter: impl FnMut(bool, &GitPath, Vec<u8>) -> Result<Vec<u8>>,
) -> Result<()> {
    let (input, output) = (&mut io::stdin().lock(), &mut BufWriter::new(io::stdout().lock()));
    for greeting in
        [["git-filter-server\n", "version=2\n"], ["capability=clean\n", "capability=smudge\n"]]
    {
        read_packets(input)?;
        write_packets(output, greeting)?;
    }
    while !input.fill_buf()?.is_empty() {
        let fields = read_packets(input)?;
        let content = read_packets(input)?.concat();
        let field = |name: &[u8]| {
            fields.iter().find_map(|line| line.strip_prefix(name)?.strip_suffix(b"\n"))
        };
        let path = GitPath(field(b"pathname=").unwrap_or_default().into());
        let result = filter(field(b"command=") == Some(b"clean"), &path, content)?;
        write_packets(output, ["status=success\n"])?;
        write_packets(output, result.chunks(MAX_PAYLOAD))?;
        // An empty list means that the status is still "success".
        write_packets(output, [""; 0])?;
    }
    Ok(())
}
