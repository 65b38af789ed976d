-- Deals with locked jobs from the line that cannot simply be reserved: those that fell due and have a
-- limit, and those whose lease has expired. Gives the ones to recover.
create function pgsquehub._sort_out(
    ids bigint[], max_recovered integer, now timestamptz,
    out recovered tid[], out recovered_ids bigint[], out parked_any boolean
)
language plpgsql as $$
declare
    expired record;
    opens_at timestamptz;
begin
    recovered := '{}';
    update pgsquehub.queue_jobs j set parked = true where j.id = any (ids) and j.token is null;
    parked_any := found;

    for expired in
        select j.ctid, j.id, j.cancel_requested, j.composition_id, j.limit_id, j.limit_rule
        from pgsquehub.queue_jobs j
        where j.id = any (ids) and j.token is not null
        order by j.due_at, j.id
    loop
        if expired.cancel_requested then
            perform pgsquehub._collect_cancelled(expired.composition_id, expired.id);
            continue;
        end if;
        continue when cardinality(recovered) >= max_recovered;
        -- It still has its concurrency slot, but running it again is another start.
        if (expired.limit_rule).rate is not null then
            continue when not pgsquehub._try_lock_limit(expired.limit_id);
            select moves_at into opens_at
            from pgsquehub._rate_window(expired.limit_id, expired.limit_rule, now) where room <= 0;
            if found then
                update pgsquehub.queue_jobs set due_at = opens_at where id = expired.id;
                continue;
            end if;
            perform pgsquehub._count_starts(array[expired.id]);
        end if;
        recovered := recovered || expired.ctid;
        recovered_ids := recovered_ids || expired.id;
    end loop;
end $$;

-- Locks the next `wanted` jobs of one queue, and moves its cursor up to them.
create function pgsquehub._pick(
    inout cursor pgsquehub._cursor, wanted integer, max_recovered integer, max_limited integer,
    taken_slots bigint[], now timestamptz,
    out picked tid[], out recovered_ids bigint[], out slots bigint[], out retry_at timestamptz
)
language plpgsql as $$
declare
    queue_name constant text := (cursor).queue;
    lane integer := 1;
    lane_priority smallint;
    from_due timestamptz;
    from_id bigint;
    seen record;
    sorted record;
    admission record;
    started bigint[];
    sorted_out integer := 0;
begin
    picked := '{}';
    while lane <= cardinality(cursor.priorities) and cardinality(picked) < wanted loop
        if sorted_out >= 20000 then -- keep this call short; the next one goes on
            retry_at := now;
            exit;
        end if;
        lane_priority := cursor.priorities[lane];
        select array_agg(j.ctid) filter (where j.plain) as plain,
            array_agg(j.id) filter (where not j.plain) as others,
            array_agg(j.id) as ids, min(j.due_at) as first_due, max(j.due_at) as last_due
        into seen
        from (
            select ctid, id, due_at, token is null and limit_id is null as plain
            from pgsquehub.queue_jobs
            where not parked and queue = queue_name and priority = lane_priority and due_at <= now
                and (due_at, id) >= (
                    coalesce(from_due, cursor.due_ats[lane]), coalesce(from_id, cursor.ids[lane])
                )
                and (token is null or lease_until <= now and (max_recovered > 0 or cancel_requested))
                and not exists (select from pgsquehub.queue_pauses p where p.queue = queue_name)
            order by due_at, id
            limit wanted - cardinality(picked)
            for update skip locked
        ) j;
        picked := picked || seen.plain;

        -- To the first, not the last: limited jobs may yet take the place of some.
        if seen.ids is not null and from_id is null then
            cursor.due_ats[lane] := seen.first_due;
            cursor.ids[lane] := seen.ids[1];
        end if;
        if cardinality(seen.plain) = wanted and cursor.has_parked is not true then
            return; -- the usual case
        elsif seen.others is null then
            lane := lane + 1;
            from_due := null;
            from_id := null;
        else
            sorted := pgsquehub._sort_out(seen.others, max_recovered, now);
            picked := picked || sorted.recovered;
            recovered_ids := recovered_ids || sorted.recovered_ids;
            max_recovered := max_recovered - cardinality(sorted.recovered);
            cursor.has_parked := cursor.has_parked or sorted.parked_any;
            sorted_out := sorted_out + cardinality(seen.others);
            if sorted.parked_any and sorted_out > 16 then
                sorted_out := sorted_out + pgsquehub._park(queue_name, lane_priority, seen.last_due, now);
            end if;
            from_due := seen.last_due;
            from_id := seen.ids[cardinality(seen.ids)] + 1;
        end if;
    end loop;

    if cursor.has_parked is not true or max_limited = 0 then
        return;
    elsif exists (select from pgsquehub.queue_pauses p where p.queue = queue_name) then
        return;
    end if;

    -- With enough from the line, a long search among blocked keys is not worth the wait.
    admission := pgsquehub._admit(
        queue_name, least(wanted, max_limited),
        case when cardinality(picked) = wanted then 64 + wanted else 2147483647 end, taken_slots, now
    );
    retry_at := least(retry_at, admission.retry_at);
    -- A long visit to blocked keys is not repeated before the next sweep.
    cursor.has_parked := admission.keys_seen < 64 + 4 * cardinality(admission.admitted);
    if cardinality(admission.admitted) > 0 then
        select coalesce(array_agg(j.ctid), '{}'), array_agg(j.limit_id) filter (where j.parked),
            array_agg(j.id) filter (where j.parked and (j.limit_rule).rate is not null)
        into picked, slots, started
        from (
            select * from (
                select ctid, id, priority, due_at, parked, limit_id, limit_rule from pgsquehub.queue_jobs
                where ctid = any (picked)
                union all
                select * from (
                    select ctid, id, priority, due_at, parked, limit_id, limit_rule from pgsquehub.queue_jobs
                    where id = any (admission.admitted)
                    order by priority desc, due_at, id limit least(wanted, max_limited)
                    for update skip locked
                ) allowed
            ) merged
            order by priority desc, due_at, id limit wanted
        ) j;
        if started is not null then
            perform pgsquehub._count_starts(started);
        end if;
    end if;
end $$;

-- Reserves from each queue in turn until it has max_jobs. `heads` is the inside of a JSON array of
-- [id, token, attempts, job, queue, extras, place]; `payloads` has theirs, with a separator between.
create function pgsquehub._reserve(
    inout cursors pgsquehub._cursor[], max_jobs integer, lease interval,
    max_recovered integer, max_limited integer, now timestamptz,
    out reserved integer, out heads text, out payloads text, out retry_at timestamptz
)
language plpgsql as $$
declare
    pick record;
    picked tid[] := '{}';
    recovered bigint[] := '{}';
    slots bigint[] := '{}';
    turn integer := 0;
    until timestamptz;
begin
    while turn < cardinality(cursors) and cardinality(picked) < max_jobs loop
        turn := turn + 1;
        pick := pgsquehub._pick(
            cursors[turn], max_jobs - cardinality(picked), max_recovered - cardinality(recovered),
            max_limited - cardinality(slots), slots, now
        );
        cursors[turn] := pick.cursor;
        picked := picked || pick.picked;
        recovered := recovered || pick.recovered_ids;
        slots := slots || pick.slots;
        retry_at := least(retry_at, pick.retry_at);
    end loop;
    if cardinality(cursors) > 1 then -- those that have had their turn go to the back
        cursors := cursors[turn + 1:] || cursors[:turn];
    end if;

    reserved := cardinality(picked);
    if reserved = 0 then
        return;
    end if;
    until := clock_timestamp() + lease;
    with taken as (
        update pgsquehub.queue_jobs
        -- Random, so that no token repeats even after a failover that loses commits.
        set token = 1 + (random() * 9e15)::bigint,
            lease_until = until,
            attempts = attempts + 1,
            parked = false,
            holds_slot = limit_id is not null
        where ctid = any (picked)
        returning priority, due_at, id, payload, concat(
            '[', id, ',', token, ',', attempts, ',', to_json(job), ',"', queue, '",',
            case when num_nonnulls(options, composition_id, limit_id, unknown_since) = 0
                and id <> all (recovered)
            then 'null,"' || ctid::text || '"]'
            else concat(
                '{', '"options":' || options::text || ',',
                '"composition_id":"' || composition_id || '",',
                '"unknown_for":' || date_part('epoch', now - unknown_since)::text || ',',
                case when holds_slot then '"limited":true,' end,
                '"recovered":', (id = any (recovered))::text, '}]'
            ) end
        ) as head
    )
    -- Payloads are read only here, since each copy of a large one is felt.
    select string_agg(t.head, ','), string_agg(t.payload::text, chr(30)) into heads, payloads
    from (select * from taken order by priority desc, due_at, id) t;
end $$;
