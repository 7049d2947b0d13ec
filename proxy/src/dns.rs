//! The sandbox's DNS server. It gives each name a synthetic address and asks no other server, so no
//! query leaves the host.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Mutex;

use berth_protocol::Host;
use hickory_proto::op::{Message, MessageType, ResponseCode};
use hickory_proto::rr::{RData, Record, RecordType};
use tokio::net::UdpSocket;

/// The addresses are 198.18.0.1 upwards, in a range that is reserved and never routed.
const FIRST_ADDRESS: u32 = Ipv4Addr::new(198, 18, 0, 1).to_bits();
const MAX_NAMES: usize = 65_000;

/// The names that one sandbox has looked up. When the table is full, the oldest name's address is
/// reused.
#[derive(Default)]
pub(crate) struct Names(Mutex<Table>);

#[derive(Default)]
struct Table {
    hosts: Vec<Host>,
    slots: HashMap<Host, usize>,
    issued: usize,
}

impl Names {
    fn address_of(&self, host: Host) -> Ipv4Addr {
        let table = &mut *self.0.lock().expect("no panic holds this lock");
        let slot = table.slots.get(&host).copied().unwrap_or_else(|| {
            let slot = table.issued % MAX_NAMES;
            table.issued += 1;
            match table.hosts.get_mut(slot) {
                Some(oldest) => {
                    let evicted = std::mem::replace(oldest, host.clone());
                    table.slots.remove(&evicted);
                }
                None => table.hosts.push(host.clone()),
            }
            table.slots.insert(host, slot);
            slot
        });
        Ipv4Addr::from_bits(FIRST_ADDRESS + slot as u32)
    }

    /// The name that was given this address, or else the address itself.
    pub(crate) fn host_at(&self, address: IpAddr) -> Host {
        let IpAddr::V4(v4) = address else { return address.into() };
        let table = self.0.lock().expect("no panic holds this lock");
        table
            .hosts
            .get(v4.to_bits().wrapping_sub(FIRST_ADDRESS) as usize)
            .cloned()
            .unwrap_or_else(|| address.into())
    }

    fn respond(&self, packet: &[u8], may_reach: impl Fn(&Host) -> bool) -> Option<Vec<u8>> {
        let request = Message::from_vec(packet)
            .ok()
            .filter(|request| request.metadata.message_type == MessageType::Query)?;
        let query = request.queries.into_iter().next()?;
        let mut response = Message::response(request.metadata.id, request.metadata.op_code);
        response.metadata.recursion_desired = request.metadata.recursion_desired;
        response.metadata.recursion_available = true;
        let exists =
            |host: &Host| host.name().is_some_and(|name| !is_reserved(name) || may_reach(host));
        match query.name.to_ascii().parse::<Host>().ok().filter(exists) {
            Some(host) if query.query_type == RecordType::A => {
                let local =
                    host.name().is_some_and(|name| name.rsplit('.').next() == Some("localhost"));
                let address = if local { Ipv4Addr::LOCALHOST } else { self.address_of(host) };
                response.add_answer(Record::from_rdata(
                    query.name.clone(),
                    300,
                    RData::A(address.into()),
                ));
            }
            Some(_) => {}
            None => response.metadata.response_code = ResponseCode::NXDomain,
        }
        response.add_query(query);
        response.to_vec().ok()
    }

    /// Answers queries for ever. A reserved name exists only if `may_reach` accepts it.
    pub(crate) async fn serve(&self, socket: UdpSocket, may_reach: impl Fn(&Host) -> bool) {
        let mut packet = [0; 1500];
        loop {
            if let Ok((length, client)) = socket.recv_from(&mut packet).await
                && let Some(answer) = self.respond(&packet[..length], &may_reach)
            {
                // The send fails only if the client has gone.
                let _ = socket.send_to(&answer, client).await;
            }
        }
    }
}

/// Whether RFC 2606 reserves this name. Projects' tests look up such names, and expect the lookup
/// to fail.
fn is_reserved(name: &str) -> bool {
    let below = |domain| name.strip_suffix(domain).is_some_and(|start| start != "www");
    name.ends_with(".invalid")
        || name.ends_with(".example")
        || [".example.com", ".example.net", ".example.org"].into_iter().any(below)
}

#[cfg(test)]
mod tests {
    use hickory_proto::op::Query;
    use hickory_proto::rr::Name;

    use super::*;

    fn resolve(names: &Names, name: &str, kind: RecordType) -> Vec<IpAddr> {
        let mut request = Message::query();
        request.add_query(Query::query(Name::from_ascii(name).unwrap(), kind));
        let response =
            Message::from_vec(&names.respond(&request.to_vec().unwrap(), |_| false).unwrap())
                .unwrap();
        assert_eq!(response.metadata.response_code, ResponseCode::NoError);
        response.answers.iter().filter_map(|record| record.data.ip_addr()).collect()
    }

    #[test]
    fn an_address_leads_back_to_its_name() {
        let names = Names::default();
        let address = resolve(&names, "A.Test.", RecordType::A);
        assert_eq!(resolve(&names, "a.test.", RecordType::A), address);
        assert_ne!(resolve(&names, "b.test.", RecordType::A), address);
        assert_eq!(names.host_at(address[0]).to_string(), "a.test");
        assert!(resolve(&names, "a.test.", RecordType::AAAA).is_empty());
    }

    #[test]
    fn a_reserved_name_does_not_exist_unless_the_policy_names_it() {
        let exists = |name: &str, is_named: bool| {
            let mut request = Message::query();
            request.add_query(Query::query(Name::from_ascii(name).unwrap(), RecordType::A));
            let response =
                Names::default().respond(&request.to_vec().unwrap(), |_| is_named).unwrap();
            Message::from_vec(&response).unwrap().metadata.response_code != ResponseCode::NXDomain
        };
        for name in ["fake.example.com.", "a.invalid.", "a.example."] {
            assert!(!exists(name, false) && exists(name, true), "{name}");
        }
        assert!(
            ["example.com.", "www.example.org.", "a.test."].iter().all(|name| exists(name, false))
        );
    }

    #[test]
    fn a_flood_of_names_takes_bounded_memory() {
        let names = Names::default();
        let last = (0..MAX_NAMES + 10)
            .map(|n| names.address_of(format!("h{n}.test").parse().unwrap()))
            .last()
            .unwrap();
        assert_eq!(names.host_at(last.into()).to_string(), format!("h{}.test", MAX_NAMES + 9));
        assert_eq!(names.0.lock().unwrap().slots.len(), MAX_NAMES);
    }
}
