#include "decode/model/catalog.h"

#include <string.h>

static const void *item_or(const struct pta_pool *pool, uint32_t id, const void *unknown)
{
    return id ? pta_pool_get(pool, id)->bytes : unknown;
}

uint32_t pta_catalog_add_text(struct pta_catalog *catalog, const char *text)
{
    return text && *text ? pta_pool_add(&catalog->texts, text, strlen(text)) : 0;
}

uint32_t pta_catalog_add_image(struct pta_catalog *catalog, const struct pta_image *image)
{
    return pta_pool_add(&catalog->images, image, sizeof *image);
}

uint32_t pta_catalog_add_function(struct pta_catalog *catalog, const char *name, const char *module,
                                  bool unnamed)
{
    struct pta_function function = { .name = pta_catalog_add_text(catalog, name),
                                     .module = pta_catalog_add_text(catalog, module),
                                     .unnamed = unnamed };
    if (!function.name || (!function.module && module && *module))
        return 0;
    return pta_pool_add(&catalog->functions, &function, sizeof function);
}

uint32_t pta_catalog_add_frame(struct pta_catalog *catalog, const struct pta_frame *frame)
{
    return pta_pool_add(&catalog->frames, frame, sizeof *frame);
}

uint32_t pta_catalog_add_label_frame(struct pta_catalog *catalog, const char *name)
{
    struct pta_frame frame = { .function = pta_catalog_add_function(catalog, name, "", false) };
    return pta_catalog_add_frame(catalog, &frame);
}

const char *pta_catalog_text(const struct pta_catalog *catalog, uint32_t text)
{
    return item_or(&catalog->texts, text, "");
}

const struct pta_image *pta_catalog_image(const struct pta_catalog *catalog, uint32_t image)
{
    static const struct pta_image unknown;
    return item_or(&catalog->images, image, &unknown);
}

const struct pta_function *pta_catalog_function(const struct pta_catalog *catalog,
                                                uint32_t function)
{
    static const struct pta_function unknown = { .unnamed = true };
    return item_or(&catalog->functions, function, &unknown);
}

const struct pta_frame *pta_catalog_frame(const struct pta_catalog *catalog, uint32_t frame)
{
    static const struct pta_frame unknown;
    return item_or(&catalog->frames, frame, &unknown);
}

const char *pta_catalog_function_name(const struct pta_catalog *catalog, uint32_t function)
{
    return item_or(&catalog->texts, pta_catalog_function(catalog, function)->name, "[unknown]");
}

const char *pta_catalog_function_module(const struct pta_catalog *catalog, uint32_t function)
{
    return pta_catalog_text(catalog, pta_catalog_function(catalog, function)->module);
}

uint32_t pta_catalog_import_text(struct pta_catalog *to, const struct pta_catalog *from,
                                 uint32_t text)
{
    return to == from ? text : pta_catalog_add_text(to, pta_catalog_text(from, text));
}

uint32_t pta_catalog_import_function(struct pta_catalog *to, const struct pta_catalog *from,
                                     uint32_t function)
{
    if (to == from || !function)
        return function;
    return pta_catalog_add_function(to, pta_catalog_function_name(from, function),
                                    pta_catalog_function_module(from, function),
                                    pta_catalog_function(from, function)->unnamed);
}

static uint32_t import_image(struct pta_catalog *to, const struct pta_catalog *from, uint32_t id)
{
    if (!id)
        return 0;
    struct pta_image image = *pta_catalog_image(from, id);
    image.path = pta_catalog_import_text(to, from, image.path);
    image.build_id = pta_catalog_import_text(to, from, image.build_id);
    return pta_catalog_add_image(to, &image);
}

uint32_t pta_catalog_import_frame(struct pta_catalog *to, const struct pta_catalog *from,
                                  uint32_t frame)
{
    if (to == from || !frame)
        return frame;
    struct pta_frame copy = *pta_catalog_frame(from, frame);
    copy.function = pta_catalog_import_function(to, from, copy.function);
    copy.image = import_image(to, from, copy.image);
    copy.file = pta_catalog_import_text(to, from, copy.file);
    return pta_catalog_add_frame(to, &copy);
}

size_t pta_catalog_failures(const struct pta_catalog *catalog)
{
    return catalog->texts.failures + catalog->images.failures + catalog->functions.failures +
           catalog->frames.failures;
}

size_t pta_catalog_size(const struct pta_catalog *catalog)
{
    return pta_pool_size(&catalog->texts) + pta_pool_size(&catalog->images) +
           pta_pool_size(&catalog->functions) + pta_pool_size(&catalog->frames);
}

void pta_catalog_free(struct pta_catalog *catalog)
{
    pta_pool_free(&catalog->texts);
    pta_pool_free(&catalog->images);
    pta_pool_free(&catalog->functions);
    pta_pool_free(&catalog->frames);
}
