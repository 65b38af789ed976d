-- Reservations that are held: confirming them, renewing them, and what follows when their worker is gone.
-- None of these functions waits for a row that someone else has locked.

-- Confirms that jobs which were reserved ahead are about to start, by clearing `ahead`. Returns the ids of
-- those that must not start: their tokens are stale, they are cancelled, or someone else has them locked.
create function pgsquehub._confirm(ids bigint[], tokens bigint[]) returns bigint[]
language plpgsql as $$
declare
    confirmed bigint[];
begin
    with cleared as (
        update pgsquehub.queue_jobs set ahead = null
        where id = any (array(
            select j.id from unnest(ids, tokens) held (id, token)
            join pgsquehub.queue_jobs j on j.id = any (array[held.id]) and j.token = any (array[held.token])
            where not j.cancel_requested
            for no key update of j skip locked
        ))
        returning id
    )
    select array_agg(id) into confirmed from cleared;
    if cardinality(confirmed) = cardinality(ids) then
        return null;
    end if;
    return array(select unnest(ids) except all select unnest(confirmed));
end $$;

-- Extends the leases, unless `lease` is null. Either way it says which reservations are `lost`, which jobs'
-- compositions are `cancelled`, and which jobs are themselves `interrupted`. No extended lease ends
-- before `lease_until`, in seconds since the epoch.
create function pgsquehub._renew(
    ids bigint[], tokens bigint[], lease float8,
    out lost bigint[], out cancelled bigint[], out interrupted bigint[], out lease_until float8
)
language plpgsql as $$
begin
    if lease is not null then
        _renew.lease_until := date_part('epoch', clock_timestamp()) + lease;
        update pgsquehub.queue_jobs
        set lease_until = pgsquehub._due_at(lease, null)
        where id = any (array(
            select j.id from unnest(ids, tokens) held (id, token)
            join pgsquehub.queue_jobs j on j.id = any (array[held.id]) and j.token = any (array[held.token])
            for no key update of j skip locked
        ));
    end if;

    select coalesce(array_agg(held.id) filter (where j.id is null), '{}'),
        coalesce(array_agg(held.id) filter (where j.cancel_requested and (
            select c.state = 'cancelling' from pgsquehub.queue_compositions c where c.id = j.composition_id
        )), '{}'),
        coalesce(
            array_agg(held.id) filter (where j.cancel_requested and pgsquehub._is_interrupted(j.id)), '{}'
        )
    into _renew.lost, cancelled, interrupted
    from unnest(ids, tokens) held (id, token)
    left join pgsquehub.queue_jobs j on j.id = any (array[held.id]) and j.token = any (array[held.token]);
end $$;

-- Whether a call may recover jobs whose leases have expired. A worker gives a time before its own leases end, in
-- seconds since the epoch, so that a call that arrives late does not take the jobs that it is still running.
create function pgsquehub._may_recover(recover_until float8) returns boolean
language sql
return date_part('epoch', clock_timestamp()) >= recover_until is not true;

-- Records that the tries of some locked jobs ended with expired leases. Returns the new places of their rows.
--
-- A job that has been lost before starts only once it is confirmed. So if it is still `ahead`, it has not
-- run, and gets its try back. At a job's first loss, the same holds only if that was its last try. Only a
-- worker knows how many tries a job has, so `unconfirmed_try` leaves that decision to the next worker.
create function pgsquehub._count_lost(ids bigint[]) returns tid[]
language plpgsql as $$
declare
    places tid[];
begin
    with counted as (
        update pgsquehub.queue_jobs
        set attempts = attempts - ((ahead and lost > 0) is true)::integer,
            lost = case when ahead and lost > 0 then lost else coalesce(lost, 0) + 1 end,
            unconfirmed_try = case when ahead and lost is null then attempts else unconfirmed_try end,
            errors = case when ahead and lost > 0 then errors else pgsquehub._with_error(
                errors, pgsquehub._try_error(
                    attempts, 'WorkerLost', 'worker lost: it died or froze during this try',
                    clock_timestamp(), case when ahead is not true then started_at end, worker
                )
            ) end
        where id = any (ids)
        returning ctid
    )
    select array_agg(ctid) into places from counted;
    return places;
end $$;

-- Returns the ids of the jobs that a worker holds.
--
-- No index has the worker, since reserving must be a HOT update. But jobs are reserved from the front of each
-- priority. So this scans from there, until it has passed 10,000 unreserved jobs in a row.
create function pgsquehub._held_by(holder text, queues text[]) returns bigint[]
language plpgsql as $$
declare
    now constant timestamptz := clock_timestamp();
    ids bigint[] := array(
        select id from pgsquehub.queue_jobs where holds_slot and worker = holder order by limit_id
    );
    level record;
    job record;
    passed integer;
begin
    for level in
        select name, priority from unnest(queues) name, pgsquehub._priorities(name) priority
    loop
        passed := 0;
        for job in
            select j.id, j.token, j.worker from pgsquehub.queue_jobs j
            where not j.parked and j.queue = level.name and j.priority = level.priority and j.due_at <= now
            order by j.due_at, j.id
        loop
            if job.worker = holder then
                ids := ids || job.id;
            end if;
            passed := case when job.token is null then passed + 1 else 0 end;
            exit when passed = 10000;
        end loop;
    end loop;
    return ids;
end $$;

-- Releases the jobs that one exchange reserved, for a worker that never read its reply. Returns how many.
create function pgsquehub._undo_exchange(holder text, number integer, queues text[]) returns integer
language plpgsql as $$
declare
    ids constant bigint[] := pgsquehub._held_by(holder, queues);
begin
    return cardinality(pgsquehub._settle(array(
        select pgsquehub._outcome_of(id, token, 'release', refund => 1) from pgsquehub.queue_jobs
        where id = any (ids) and worker = holder and exchange_number = number
    )));
end $$;

-- Ends the leases of a worker that is known to be dead. Returns how many it ended.
create function pgsquehub._expire_worker(holder text, queues text[]) returns bigint
language plpgsql as $$
declare
    ids constant bigint[] := pgsquehub._held_by(holder, queues);
    expired bigint;
begin
    delete from pgsquehub.queue_workers where id = holder;
    with ended as (
        update pgsquehub.queue_jobs set lease_until = clock_timestamp()
        where id = any (array(
            select id from pgsquehub.queue_jobs where id = any (ids) and worker = holder
            for no key update skip locked
        ))
        returning queue
    )
    select count(pgsquehub._wake(queue)) into expired from ended;
    return expired;
end $$;

-- Ends a cancelled job whose lease has expired. Returns false if that has to wait for a later call.
create function pgsquehub._collect_cancelled(composition text, job_id bigint) returns boolean
language plpgsql as $$
begin
    perform from pgsquehub.queue_compositions where id = composition for update nowait;
    perform from pgsquehub.queue_jobs where id = job_id for update nowait;
    return pgsquehub._settle(array[pgsquehub._outcome_of(job_id, null, 'cancel')]) <> '{}';
exception when others then
    -- The job is locked, or its record cannot be written. That must not stop the caller's other work.
    return false;
end $$;

-- Frees the jobs with expired leases that hold others up: cancelled jobs, and those with a limit's slot.
-- Returns how many. Reserving does that too, but a queue may be paused or have no worker. So every worker
-- calls this.
create function pgsquehub._collect_expired(max_jobs integer) returns integer
language plpgsql as $$
declare
    now constant timestamptz := clock_timestamp();
    collected integer;
    holders bigint[];
begin
    select count(*) filter (where pgsquehub._collect_cancelled(composition_id, id)) into collected
    from (
        select j.composition_id, j.id from pgsquehub.queue_compositions c
        join pgsquehub.queue_composition_items i on i.composition_id = any (array[c.id])
        join pgsquehub.queue_jobs j on j.id = any (array[i.job_id])
        where c.state = 'cancelling' and i.state = 'started' and j.lease_until <= now
        union
        select j.composition_id, j.id from pgsquehub.queue_interrupts i
        join pgsquehub.queue_jobs j on j.id = any (array[i.job_id])
        where j.cancel_requested and j.lease_until <= now
        limit max_jobs
    ) cancelled;

    holders := array(
        select id from pgsquehub.queue_jobs where holds_slot and lease_until <= now and not cancel_requested
        order by limit_id limit max_jobs - collected
        for update skip locked
    );
    if holders <> '{}' then
        perform pgsquehub._count_lost(holders);
        -- This ends a job only if a later one waits for its debounce key. Members have no such keys, so no
        -- composition needs locking.
        perform pgsquehub._settle(has_members => false, outcomes => array(
            select pgsquehub._outcome_of(id, token, 'release') from pgsquehub.queue_jobs where id = any (holders)
        ));
    end if;
    return collected + cardinality(holders);
end $$;

call pgsquehub._pin_plans(
    'pgsquehub._renew', 'pgsquehub._undo_exchange', 'pgsquehub._expire_worker', 'pgsquehub._collect_expired'
);
