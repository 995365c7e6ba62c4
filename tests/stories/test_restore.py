from tests.upgrades.backups import emptied, pg
from tests.upgrades.parked import finish, park


def test_a_backup_restored_into_a_new_database_with_an_empty_redis_finishes_every_parked_run(new_stack):
    old = new_stack()
    parked = park(old)
    backup = pg(old, "pg_dump", "--format=custom", "--schema=tarry")

    new = emptied(new_stack())
    pg(new, "pg_restore", "--no-owner", "--exit-on-error", input=backup)
    with new.redis.client() as redis:
        assert redis.dbsize() == 0
    finish(new, parked)
