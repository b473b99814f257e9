/* A driver that answers every call with 802, as when Fabric Manager is not running. */
enum {
    SYSTEM_NOT_READY = 802
};

int cuInit(unsigned flags);
int cuDriverGetVersion(int *version);

int cuInit(unsigned flags)
{
    return SYSTEM_NOT_READY;
}

int cuDriverGetVersion(int *version)
{
    return SYSTEM_NOT_READY;
}
