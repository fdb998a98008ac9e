-- A state of format 3, as the release wrote it: an open incident, with an approved, a withdrawn and a waiting rule.
PRAGMA application_id = 1181508716;
PRAGMA user_version = 3;
BEGIN TRANSACTION;
CREATE TABLE audit (time REAL NOT NULL, who TEXT NOT NULL, what TEXT NOT NULL, number INTEGER, detail TEXT NOT NULL);
INSERT INTO "audit" VALUES(1700000002.0,'enforcer','proposed',1,'192.0.2.10 at wall: drop UDP from port 123 (ntp-amplification)');
INSERT INTO "audit" VALUES(1700000002.0,'enforcer','proposed',2,'192.0.2.10 at wall: drop UDP from port 19 (ntp-amplification)');
INSERT INTO "audit" VALUES(1700000002.0,'enforcer','proposed',3,'192.0.2.10 at wall: drop UDP from port 389 (ntp-amplification)');
INSERT INTO "audit" VALUES(1700000001.0,'ann','approved',1,'approved by ann');
INSERT INTO "audit" VALUES(1700000001.0,'bob','withdrawn',2,'by bob');
INSERT INTO "audit" VALUES(1700000002.0,'enforcer','enforced',1,'approved by ann');
CREATE TABLE enforcer (name TEXT PRIMARY KEY NOT NULL, value TEXT NOT NULL);
INSERT INTO "enforcer" VALUES('alive_at','1700000002.0');
INSERT INTO "enforcer" VALUES('has_stopped','true');
INSERT INTO "enforcer" VALUES('is_dry_run','false');
INSERT INTO "enforcer" VALUES('troubles','{"wall": null}');
INSERT INTO "enforcer" VALUES('remedies','{"wall": ["filter", "syn-proxy"]}');
CREATE TABLE incidents (
            id TEXT PRIMARY KEY NOT NULL,
            started INTEGER NOT NULL,
            ended INTEGER NOT NULL,
            is_open INTEGER NOT NULL,
            first_address BLOB NOT NULL,
            last_address BLOB NOT NULL,
            document BLOB NOT NULL
        );
INSERT INTO "incidents" VALUES('a1',1700000000000000,1700000002000000,1,X'04C000020A',X'04C000020A',X'789CD554DB8ADB3010FD1521E89BE35A72C8AED3D77E401FDA978660B4F6382B569654494E2921FFDE193937B22C6CA1502AB061CE9C399A198D74E0BAE76BC695E005E349851D24B24523CBAA94A5A83ED6925C117DD9232B592F845888E55729D7A25ECBAAACF2FA4EBC1E127409FA7750C1BEC192B7AC3DCAB91091B93970AB46A0189BFC428DDEE841772A6967738ACF2A905794D5718BB607F5D27A4FA192E4CED05386EA55BD3CA1D14DA1030297F2618540E7ECA07BB01DC95565D350B6FB0BB2E14DFD81B98179D5BD408AAC7323B021B8917DFBFC85791712132BC194EDF18B3F2130EB58801F13C4F4894D7152C6FC42CCC24D687A5629C7522DE271556072971D148B8059A15E087A0F05533BA56D4C1805B3206B288053E1DAEE02C4DC32327B1DB087D4A435F9704724E486E1094040D44EC6A03D6893B27DE04F7E2036B1C264E0D4FE1EF3D7569DB55E0D890F2EB9CE193A84874B635B2A2A2B6C84AC0B86BF2DE5A52E49F5C1798ABFD955A584A5B7E733ADCAFA6EE563324661C6CA6446359F9C9D8B6DEFBDC782FD8D0A701644F3FFE65F3F6201F8FB27156C5FCB8A53D01F768227E7DBEBBDCD73EEF02E84761E62020F99A74730DA429EEAB71E3179F732C504A89E2F1C09896BDAF373B2C9EFC975CF132A102CABEDF1F81B303C8D4F');
CREATE TABLE kept (name TEXT PRIMARY KEY NOT NULL, data BLOB NOT NULL);
CREATE TABLE marks (
            subject TEXT PRIMARY KEY NOT NULL,
            is_missed INTEGER NOT NULL,
            is_attack INTEGER NOT NULL,
            target TEXT NOT NULL,
            started INTEGER NOT NULL,
            ended INTEGER NOT NULL,
            vector TEXT NOT NULL,
            who TEXT NOT NULL,
            note TEXT NOT NULL,
            made INTEGER NOT NULL
        );
CREATE TABLE rules (
            number INTEGER PRIMARY KEY AUTOINCREMENT,
            incident TEXT,
            backend TEXT NOT NULL,
            remedy TEXT NOT NULL,
            rule TEXT NOT NULL,
            narrowed TEXT,
            attack_share REAL,
            collateral REAL,
            connection_collateral REAL,
            mean_length INTEGER NOT NULL,
            state TEXT NOT NULL,
            fate TEXT,
            why TEXT NOT NULL,
            approved_by TEXT,
            withdrawn_by TEXT,
            created REAL NOT NULL,
            changed REAL NOT NULL,
            expires REAL NOT NULL,
            packets INTEGER,
            busy_pps REAL NOT NULL,
            reported REAL NOT NULL,
            active REAL NOT NULL,
            returns INTEGER NOT NULL
        );
INSERT INTO "rules" VALUES(1,'a1','wall','filter','{"destination": "192.0.2.10/32", "protocol": 17, "source_ports": [[123, 123]], "action": "drop"}',NULL,3.33333333333333314829e-01,0.0,0.0,227,'enforced',NULL,'approved by ann','ann',NULL,1700000002.0,1700000002.0,1700000062.0,0,6.66666666666666571936e+01,1700000002.0,1700000002.0,0);
INSERT INTO "rules" VALUES(2,'a1','wall','filter','{"destination": "192.0.2.10/32", "protocol": 17, "source_ports": [[19, 19]], "action": "drop"}',NULL,3.33333333333333314829e-01,0.0,0.0,227,'withdrawn','withdrawn','by bob',NULL,'bob',1700000002.0,1700000001.0,1700000062.0,NULL,6.66666666666666571936e+01,1700000002.0,1700000002.0,0);
INSERT INTO "rules" VALUES(3,'a1','wall','filter','{"destination": "192.0.2.10/32", "protocol": 17, "source_ports": [[389, 389]], "action": "drop"}',NULL,3.33333333333333314829e-01,0.0,0.0,227,'waiting',NULL,'ntp-amplification',NULL,NULL,1700000002.0,1700000002.0,1700000062.0,NULL,6.66666666666666571936e+01,1700000002.0,1700000002.0,0);
CREATE TABLE samples (
            incident TEXT PRIMARY KEY NOT NULL,
            saved INTEGER NOT NULL,
            size INTEGER NOT NULL,
            pcap BLOB NOT NULL
        );
CREATE TABLE windows (
            pool TEXT NOT NULL,
            subject TEXT NOT NULL,
            first INTEGER NOT NULL,
            last INTEGER NOT NULL,
            reach INTEGER NOT NULL,
            version INTEGER NOT NULL,
            count INTEGER NOT NULL,
            data BLOB NOT NULL
        );
CREATE INDEX incidents_by_start ON incidents (started, ended, is_open, first_address, last_address);
CREATE INDEX open_incidents ON incidents (started) WHERE is_open;
CREATE INDEX samples_by_age ON samples (saved, size, incident);
CREATE INDEX rules_by_state ON rules (state);
CREATE INDEX rules_by_incident ON rules (incident);
CREATE INDEX rules_by_change ON rules (changed);
CREATE INDEX audit_by_time ON audit (time);
CREATE INDEX marks_by_age ON marks (made);
CREATE INDEX windows_by_reach ON windows (pool, reach, subject);
CREATE INDEX windows_by_time ON windows (pool, last, first, subject);
CREATE INDEX windows_by_subject ON windows (subject, version, count);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('rules',3);
COMMIT;
