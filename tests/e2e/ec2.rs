//! An instance for each session, against moto and a fake that boots the real user data.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::bed::{Bed, Ec2, GATE, Output, Turn, await_value, eventually, sealed};
use crate::conformance;

const TEMPLATE: &str = "--launch-template runners";

fn with_ec2(profile: &str, test: impl FnOnce(&Bed, &Ec2)) {
    sealed(|bed| {
        let ec2 = Ec2::start(bed);
        bed.variables.push(("AWS_PROFILE", profile.into()));
        bed.serve("");
        bed.import_image();
        test(bed, &ec2);
    });
}

#[test]
fn instances_conform_and_a_spot_notice_drains_one() {
    with_ec2("sso", |bed, ec2| {
        let _orchestrator = ec2.orchestrator(
            bed,
            "orchestrator",
            "",
            &format!("{TEMPLATE} --market spot --tag team=it's"),
        );
        conformance::check(bed, "", || ec2.await_no_instances());

        let launch = ec2.cloud().launches[0].clone();
        for (field, value) in [
            ("MetadataOptions.HttpTokens", "required"),
            ("MetadataOptions.HttpPutResponseHopLimit", "1"),
            ("InstanceInitiatedShutdownBehavior", "terminate"),
            ("InstanceMarketOptions.SpotOptions.SpotInstanceType", "one-time"),
            ("BlockDeviceMapping.1.Ebs.Encrypted", "true"),
            ("BlockDeviceMapping.1.Ebs.VolumeSize", "80"),
            ("LaunchTemplate.Version", "1"),
            ("TagSpecification.1.Tag.3.Value", &launch["ClientToken"]),
            ("TagSpecification.2.Tag.4.Value", "it's"),
        ] {
            assert_eq!(launch.get(field).map(String::as_str), Some(value), "{field} in {launch:?}");
        }
        let user_data =
            String::from_utf8(BASE64_STANDARD.decode(&launch["UserData"]).unwrap()).unwrap();
        assert!(!user_data.contains(&bed.await_file("default.secret")));
        bed.write("used", user_data.split('\'').nth(1).unwrap());
        bed.berth(
            "self-hosted-runner --isolation container --health-port 0 --data-dir other \
             --environment-secret-file used",
        )
        .fails_with("already");

        let session = bed.shell("", "true");
        let turn = bed.start_turn(
            &format!("send {}", session.session_id),
            "echo unfinished > file; sleep 777",
        );
        bed.await_process("sleep 777");
        ec2.cloud().has_spot_notice = true;
        assert_ne!(Turn::parse(Output::wait(turn)).exit_code, Some(0));
        ec2.await_no_instances();
        ec2.cloud().has_spot_notice = false;
        assert_eq!(bed.send(&session, "cat file").ok(), "unfinished");
    });
}

#[test]
fn no_capacity_falls_back_throttling_backs_off_errors_block_and_orphans_end() {
    with_ec2("default", |bed, ec2| {
        let subnets = ec2.subnets();
        let choices = format!(
            "{TEMPLATE} --market spot,on-demand --instance-type c5.large,m5.large --subnet {},{}",
            subnets[0], subnets[1]
        );
        // Neither timeout may fire by itself, or there would be more launches.
        let flags = "--max-runners 2 --expected-spawn-seconds 900 --hook-timeout 600";
        let replicas = ["one", "two"].map(|name| ec2.orchestrator(bed, name, flags, &choices));
        bed.berth("env create e --agent shell --idle-timeout 1s").ok();
        let detached = || bed.turn("run -e e --detach", "true").session_id;
        let take_launches = |session: &str, count: usize| {
            await_value("the launches", || ec2.cloud().launches.len(), |so_far| *so_far >= count);
            bed.await_state(session, "suspended");
            ec2.await_no_instances();
            let launches = std::mem::take(&mut ec2.cloud().launches);
            assert_eq!(launches.len(), count);
            launches
        };

        ec2.cloud().refusals = vec![(500, "InsufficientInstanceCapacity"); 5];
        ec2.cloud().loses_response = true;
        let launches = take_launches(&detached(), 7);
        let choice = |launch: &crate::bed::Form| {
            let subnet = subnets.iter().position(|subnet| *subnet == launch["SubnetId"]).unwrap();
            format!(
                "{} {} {subnet}",
                launch.get("InstanceMarketOptions.MarketType").map_or("on-demand", |spot| spot),
                launch["InstanceType"]
            )
        };
        let tried = [
            "spot c5.large 0",
            "spot c5.large 1",
            "spot m5.large 0",
            "spot m5.large 1",
            "on-demand c5.large 0",
            "on-demand c5.large 1",
        ];
        assert_eq!(launches[..6].iter().map(choice).collect::<Vec<_>>(), tried);
        assert_eq!(launches[5], launches[6]);
        assert_eq!(ec2.cloud().peak, 1, "a lost answer makes no second instance");

        ec2.cloud().refusals =
            [vec![(503, "RequestLimitExceeded")], vec![(400, "VcpuLimitExceeded"); 8]].concat();
        let session = detached();
        take_launches(&session, 10);
        let reasons = serde_json::json!(bed.events(&session, "waiting")).to_string();
        assert!(
            ["RequestLimitExceeded", "in 2 seconds", "VcpuLimitExceeded", "in 4 seconds"]
                .iter()
                .all(|text| reasons.contains(text)),
            "{reasons}"
        );

        ec2.cloud().refusals = vec![(401, "AuthFailure")];
        let session = detached();
        assert!(
            bed.await_waiting(&session, "AuthFailure: the fake says no")
                .contains("berth pool retry")
        );
        bed.berth("pool retry default").ok();
        take_launches(&session, 2);

        // Two sessions are held in their turns, so the third has to wait for an instance to end.
        let turns = [(); 3].map(|()| bed.start_turn("run -e e", GATE));
        bed.await_gate(2);
        for _ in &turns {
            bed.open_gate();
        }
        for turn in turns {
            Output::wait(turn).ok();
        }
        assert_eq!(ec2.cloud().peak, 2);
        ec2.await_no_instances();

        // Its runner never comes. An instance that is not berth's is left alone.
        ec2.cloud().is_image_broken = true;
        let session = detached();
        eventually("the instance", || (ec2.cloud().hosts.len() == 1).then_some(()));
        // An orphan that release 0.1.0 launched.
        let fleet = ec2.cloud().launches[0]["TagSpecification.1.Tag.2.Value"].clone();
        let tags = format!(
            "ResourceType=instance Tag.1.Key=berth/fleet Tag.1.Value={fleet} \
             Tag.2.Key=berth/order Tag.2.Value=old"
        );
        let tags: String =
            tags.split(' ').map(|field| format!("&TagSpecification.1.{field}")).collect();
        let old = ec2.query(&format!(
            "Action=RunInstances&MinCount=1&MaxCount=1&LaunchTemplate.\
             LaunchTemplateName=runners{tags}"
        ));
        assert!(old.contains("berth/order"), "{old}");
        bed.berth(&format!("session delete {session}")).ok();
        ec2.query(
            "Action=RunInstances&MinCount=1&MaxCount=1&LaunchTemplate.LaunchTemplateName=runners",
        );
        // Its order expires now.
        bed.sqlite("UPDATE orders SET due_at = 0");
        eventually("the orphan to end", || ec2.cloud().hosts.is_empty().then_some(()));
        await_value("only the other instance to be left", || ec2.running(), |count| *count == 1);

        replicas.into_iter().for_each(|replica| replica.stop());
        let _orchestrator = ec2.orchestrator(bed, "three", "", "--launch-template absent");
        assert!(
            bed.await_waiting(&detached(), "InvalidLaunchTemplateName")
                .contains("berth pool retry")
        );
    });
}
