//! Detects a client's protocol from its first bytes.

use std::io;

use rustls::server::Acceptor;
use tokio::io::{AsyncRead, AsyncReadExt};

/// More than any real ClientHello, or any HTTP method.
pub(crate) const MAX_BYTES: usize = 64 << 10;

/// The protocol that a client speaks.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Protocol {
    Tls { server_name: Option<String> },
    Http,
    Other,
}

/// Reads into `seen` until the protocol is known. Cancelling it loses no bytes.
pub(crate) async fn read(
    client: &mut (impl AsyncRead + Unpin),
    seen: &mut Vec<u8>,
) -> io::Result<Protocol> {
    loop {
        if let Some(protocol) = classify(seen)? {
            return Ok(protocol);
        }
        seen.reserve(2048);
        if client.read_buf(seen).await? == 0 {
            return if seen.is_empty() {
                Err(io::ErrorKind::UnexpectedEof.into())
            } else {
                Ok(Protocol::Other)
            };
        }
    }
}

/// `None` means that more bytes are needed. A TLS handshake whose server name cannot be read is an
/// error.
pub(crate) fn classify(bytes: &[u8]) -> io::Result<Option<Protocol>> {
    let protocol = match bytes {
        [] | [0x16] => None,
        [0x16, 3, ..] => client_hello(bytes)?,
        _ => request_line(bytes),
    };
    if protocol.is_none() && bytes.len() >= MAX_BYTES {
        return Err(io::Error::other("cannot detect the protocol in the client's first 64 KiB"));
    }
    Ok(protocol)
}

fn client_hello(mut bytes: &[u8]) -> io::Result<Option<Protocol>> {
    let mut acceptor = Acceptor::default();
    while !bytes.is_empty() {
        acceptor.read_tls(&mut bytes)?;
        if let Some(accepted) = acceptor.accept().map_err(|(error, _)| io::Error::other(error))? {
            return Ok(Some(Protocol::Tls {
                server_name: accepted.client_hello().server_name().map(str::to_owned),
            }));
        }
    }
    Ok(None)
}

/// Other line protocols also start with a word in capitals, so only the version at the end of the
/// line identifies HTTP.
fn request_line(bytes: &[u8]) -> Option<Protocol> {
    let (line, complete) =
        memchr::memchr(b'\n', bytes).map_or((bytes, false), |end| (&bytes[..end], true));
    let method = line.split(|b| *b == b' ').next().unwrap_or_default();
    if method.len() > 20 || !method.iter().all(|b| b.is_ascii_alphabetic() || *b == b'-') {
        return Some(Protocol::Other);
    }
    let is_http = [b" HTTP/1.1", b" HTTP/1.0", b" HTTP/2.0"]
        .iter()
        .any(|version| line.trim_ascii_end().ends_with(*version));
    complete.then_some(if is_http { Protocol::Http } else { Protocol::Other })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use rustls::{ClientConnection, RootCertStore};

    use super::*;

    fn hello(fragment: Option<usize>) -> Vec<u8> {
        let mut config = crate::upstream::client_config(RootCertStore::empty());
        config.max_fragment_size = fragment;
        let mut client =
            ClientConnection::new(Arc::new(config), "a.test".try_into().unwrap()).unwrap();
        let mut bytes = Vec::new();
        while client.wants_write() {
            client.write_tls(&mut bytes).unwrap();
        }
        bytes
    }

    #[test]
    fn a_hello_is_read_whole_however_it_is_split() {
        for bytes in [hello(None), hello(Some(64))] {
            assert!((0..bytes.len()).all(|end| classify(&bytes[..end]).unwrap().is_none()));
            assert_eq!(
                classify(&bytes).unwrap(),
                Some(Protocol::Tls { server_name: Some("a.test".into()) })
            );
        }
    }

    #[test]
    fn http_is_distinguished_from_other_protocols() {
        for (bytes, protocol) in [
            (&b"GET / HTTP/1.1\r\n"[..], Some(Protocol::Http)),
            (b"PRI * HTTP/2.0\r\n", Some(Protocol::Http)),
            (b"GET / HT", None),
            (b"GET key\r\n", Some(Protocol::Other)),
            (b"SSH-2.0-OpenSSH", Some(Protocol::Other)),
            (b"\0\0\0\x08", Some(Protocol::Other)),
        ] {
            assert_eq!(classify(bytes).unwrap(), protocol);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_damaged_hello_is_never_taken_for_another_protocol(at in 2..300usize, byte: u8) {
            let mut bytes = hello(None);
            bytes[at] = byte;
            prop_assert!(!matches!(classify(&bytes), Ok(Some(Protocol::Http | Protocol::Other))));
        }
    }
}
