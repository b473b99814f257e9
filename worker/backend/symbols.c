#include "worker/backend/symbols.h"

#include <dlfcn.h>

bool symbols_bind_one(void *handle, const char *name, void *call)
{
    void *address = dlsym(handle, name);
    memcpy(call, (const void *)&address, sizeof address);
    return address != NULL;
}

int symbols_bind(void *handle, const struct symbol_table *table, void *calls, struct error *err)
{
    for (size_t i = 0; i < table->count; i++) {
        const struct symbol *symbol = &table->symbols[i];
        void *call = (char *)calls + symbol->offset;
        if (symbols_bind_one(handle, symbol->name, call) ||
            (symbol->older_name && symbols_bind_one(handle, symbol->older_name, call)))
            continue;
        if (table->stand_in)
            memcpy(call, (const void *)&table->stand_in, sizeof table->stand_in);
        else if (!symbol->optional)
            return error_set(err, "not a usable %s: %s", table->library, dlerror());
    }
    return 0;
}
